package deploy_test

import (
	"flag"
	"os/exec"
	"strings"
	"testing"

	"ipoib-agent/internal/test/debian"
	"ipoib-agent/internal/test/lab"
)

// All packages take many minutes, so the default is those that talk to the SA and the kernel.
var arm64Packages = flag.String("arm64", "./sa/... ./internal/host/...", "the packages whose short tests run as arm64")

// QEMU does not pass on the ioctl of umad, and Go does not install for another architecture.
const notEmulated = "TestOpenRefusesWhatIsNoDevice|TestGoInstall"

func arm64Emulator(t *testing.T) string {
	return debian.Unpack(t, "qemu-user-static").Path("usr/bin/qemu-aarch64-static")
}

func wantDemoOnArm64(t *testing.T, binary string) {
	wantIn(t, lab.Output(t, exec.Command(arm64Emulator(t), binary, "demo")), "port_too_slow", "OK: in 1 of 1 groups")
}

func TestReleasePassesShortTestsOnArm64(t *testing.T) {
	lab.ReleaseOnly(t)
	emulator := arm64Emulator(t)
	test := exec.Command("go", "test", "-C", "..", "-short", "-trimpath", "-vet=off", "-timeout=30m", "-skip", notEmulated, "-exec", emulator)
	test.Args = append(test.Args, strings.Fields(*arm64Packages)...)
	test.Env = append(test.Environ(), "GOARCH=arm64", "CGO_ENABLED=0", lab.EmulatorVariable+"="+emulator)
	t.Log(lab.Output(t, test))
}
