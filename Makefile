VERSION ?= $(shell sed -n 's/^var version = "\(.*\)"$$/\1/p' cmd/ipoib-agent/version.go)
DIST ?= dist
# make dist ARCH=arm64 builds one architecture.
ARCH = amd64 arm64 ppc64le

.PHONY: dist test test-lab-1 test-lab-2 test-others test-arm64 bench

dist:
	deploy/package/build.sh '$(VERSION)' '$(DIST)' $(ARCH)

# Under qemu-user, which the test fetches.
test-arm64:
	go test -v -timeout 30m -run Arm64 ./deploy -arm64 ./...

# The kernel lab takes longest, and often waits. So two guests share its tests, and
# run beside all others. The first line compiles once what the three would each compile.
test:
	$(TEST) -run '^$$' $(LAB)
	$(MAKE) --no-print-directory --keep-going --output-sync -j3 test-lab-1 test-lab-2 test-others

# With more than one CPU, Go 1.26's race detector can crash in simulated time,
# when two goroutines run a timer that is already due.
# .ci/run has run go vet already.
TEST = go test -race -cpu 1 -vet=off -timeout 30m
LAB = ./internal/test/guest
HALF = '^Test(OKMeans|Reach|RPM|Slurm)'

test-lab-1:
	$(TEST) -run $(HALF) $(LAB)

test-lab-2:
	$(TEST) -skip $(HALF) $(LAB)

# These give way to the guests, which cannot use a second CPU to catch up later.
# The two large simulations are too slow to run whole under the race detector.
test-others:
	nice -n 5 $(TEST) $$(go list ./... | grep -v '/guest$$')
	CGO_ENABLED=0 nice -n 5 go test -trimpath -vet=off -run 'Fleet|Simulation' ./agent

bench:
	go test -p 1 -run '^$$' -bench . -timeout 30m ./...
