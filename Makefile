VERSION ?= $(shell sed -n 's/^var version = "\(.*\)"$$/\1/p' cmd/ipoib-agent/version.go)
DIST ?= dist
# make dist ARCH=arm64 builds one architecture.
ARCH = amd64 arm64 ppc64le

.PHONY: dist test test-release test-arm64 bench lint compile
.PHONY: test-lab-installing test-lab-1 test-lab-2 test-lab-3 test-programs test-race
.PHONY: release-kernel release-installing release-others

dist:
	deploy/package/build.sh '$(VERSION)' '$(DIST)' $(ARCH)

# All that is not run under the race detector is compiled as a release is, and so only once.
AS_RELEASED = CGO_ENABLED=0 GOFLAGS="$$(go env GOFLAGS) -trimpath"
# No result may come from the cache, which does not know that tests build the agent and run it.
TEST = go test -count=1 -vet=off -timeout 60m
TOGETHER = $(MAKE) --no-print-directory --keep-going --output-sync -j

# A guest cannot use a second CPU to catch up later, so all else gives way to the guests.
NICE = nice -n 5

LAB = ./internal/test/guest
# These tests stay in one guest, since they share one `make dist`.
INSTALLING = '^Test(Deb|DaemonSet|Slurm)'
LAB_PARTS = test-lab-1 test-lab-2 test-lab-3

# These packages test other programs and the built agent, where the race detector sees nothing.
PROGRAMS = ./deploy ./docs ./internal/test/compat ./internal/test/lab

# The kernel lab takes longest, and mostly waits. So four guests share its tests, and run beside all others.
test: compile
	+$(TOGETHER) test-lab-installing $(LAB_PARTS) test-programs test-race

# Otherwise each of the parts would compile the same packages at the same time.
compile:
	$(AS_RELEASED) go build ./...

test-lab-installing:
	$(AS_RELEASED) $(TEST) -run $(INSTALLING) $(LAB)

$(LAB_PARTS): test-lab-%:
	$(AS_RELEASED) $(TEST) -skip $(INSTALLING) $(LAB) -part $*/$(words $(LAB_PARTS))

test-programs:
	$(AS_RELEASED) $(NICE) $(TEST) -p 1 $(PROGRAMS)

# With more than one CPU, Go 1.26's race detector can crash in simulated time,
# when two goroutines run a timer that is already due.
test-race:
	CGO_ENABLED=1 $(NICE) $(TEST) -race -cpu 1 $$(go list ./... | grep -vxF "$$(go list $(LAB) $(PROGRAMS))")

# What `make test` leaves out. Run both before a release.
test-release: compile
	+$(TOGETHER) release-kernel release-installing release-others

release-kernel:
	LAB_RELEASE=1 $(AS_RELEASED) $(TEST) -run '^TestReleaseOnLinux' $(LAB)

release-installing:
	LAB_RELEASE=1 $(AS_RELEASED) $(TEST) -run '^TestRelease' -skip '^TestReleaseOnLinux' $(LAB)

# Under the race detector, the two large simulations run at a tenth of their size. Here they run whole.
release-others:
	LAB_RELEASE=1 $(AS_RELEASED) $(NICE) $(TEST) -run '^TestRelease' \
		$$(grep -rl --include='*_test.go' 'lab.ReleaseOnly' . | xargs dirname | sort -u | grep -vxF $(LAB))
	$(AS_RELEASED) $(NICE) $(TEST) -run 'Fleet|Simulation' ./agent

# All short tests, under qemu-user. make test-release runs only those of the SA's client and of the host.
test-arm64:
	LAB_RELEASE=1 $(TEST) -v -run Arm64 ./deploy -arm64 ./...

lint:
	$(AS_RELEASED) $(NICE) .ci/lint

bench:
	go test -p 1 -run '^$$' -bench . -timeout 30m ./...
