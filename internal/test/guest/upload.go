package guest

import (
	"fmt"
	"testing"

	"ipoib-agent/internal/test/debian"
)

// Install unpacks Debian's packages, and all that they depend on, into the
// running guest. It runs no maintainer script, and replaces no file of the
// packages that are already there.
func (m *Machine) Install(tb testing.TB, packages ...string) {
	tb.Helper()
	a := &archive{has: m.has}
	a.addPackages(debian.UnpackSystem(tb, packages...))
	m.upload(tb, a)
}

// Put copies a file of this host to a path in the running guest.
func (m *Machine) Put(tb testing.TB, name, from string) {
	tb.Helper()
	a := &archive{has: m.has}
	a.addHostFile(name, from)
	m.upload(tb, a)
}

func (m *Machine) upload(tb testing.TB, a *archive) {
	tb.Helper()
	data, err := a.close()
	must(tb, err)
	go m.uploads.Write(data) //nolint:errcheck // if this write fails, the guest waits in vain, and that fails the test
	m.Run(tb, fmt.Sprintf(`dd bs=%d count=%d iflag=fullblock of=/tmp/upload <&5
		cd /; busybox cpio -idu </tmp/upload; rm /tmp/upload`, blockSize, len(data)/blockSize))
}
