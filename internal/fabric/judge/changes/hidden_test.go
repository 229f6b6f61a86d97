package changes

import (
	"fmt"
	"testing"

	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

// since returns what an event changes, as a snapshot before it and one after it show that.
func (w *world) since(keyConfig string, event func()) []Change {
	w.Helper()
	w.master.Sweep()
	before := w.readAsItIs(keyConfig, Filter{})
	event()
	w.master.Sweep()
	return between(w.T, before, w.readAsItIs(keyConfig, Filter{}), Filter{})
}

func (w *world) cutCableToSpine0(leaf int) func() {
	return func() { w.Console(fmt.Sprintf("Unlink %q[%d]", leafName(leaf), portsPerLeaf-1)) }
}

// OpenSM lists no cable for a host that is hung, or that is a limited member beside a limited switch.
func TestAHostsHiddenCableHidesNoCableBetweenSwitches(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 0)
	w.SetPartitions(fmt.Sprintf("Default=0x7fff,ipoib,rate=7 : ALL=limited, SELF=full, %v=full;", eyeGUID))
	wantMessages(t, w.since("", w.cutCableToSpine0(1)), "! the cable between leaf1 port 15 and spine0 port 2 is gone")

	w.SetPartitions(w.partitions())
	w.Console(`Error "n00"[1] 100`)
	wantMessages(t, w.since("", w.cutCableToSpine0(2)), "! the cable between leaf2 port 15 and spine0 port 3 is gone")
}

func TestWithTheKeyEveryPartitionIsCompared(t *testing.T) {
	t.Parallel()
	w, key := newWorld(t, 0), lab.KeyConfig(t, 1)
	server, client := w.hosts[0].guid, w.hosts[1].guid
	for _, step := range []struct{ members, want string }{
		{fmt.Sprintf("%v=full, %v=limited", server, client), "the partition 0x8021 is new, with n[00-01]"},
		{fmt.Sprintf("%v=full, %v=full", server, client), "! n01 gained full membership of 0x8021"},
		{"ALL=full", "eye,n[02-11],sm,standby gained membership of 0x8021"},
		{fmt.Sprintf("%v=full", server), "! eye,n[01-11],sm,standby lost membership of 0x8021"},
		{"", "! the partition 0x8021 is gone, with n00"},
	} {
		conf := w.partitions()
		if step.members != "" {
			conf += "\ntenant=0x21 : " + step.members + ";"
		}
		wantMessages(t, w.since(key, func() { w.SetPartitions(conf) }), step.want)
	}
}

func TestAReplacedAdapterLacksThePartitionsOfItsGUID(t *testing.T) {
	t.Parallel()
	w, key := newWorld(t, 0), lab.KeyConfig(t, 1)
	const spare sa.GUID = 200 << 32
	wantMessages(t, w.since(key, func() {
		w.Unplug("n00")
		w.master.Sweep()
		w.Console(fmt.Sprintf(`Guid "n00" %v`, spare))
		w.Console(fmt.Sprintf(`Guid "n00"[1] %v`, spare+1))
		w.Replug("n00")
	}), "! n00 was replaced at leaf1 port 1: its GUID was 0x0000000100000001 and is 0x000000c800000001, and it lost membership of 0x8010")
}
