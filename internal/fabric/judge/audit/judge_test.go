package audit

import (
	"strings"
	"testing"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

func TestMissingGroupCountsOnlyIfThisHostWantsIt(t *testing.T) {
	withRig(t, 0, func(r *rig) {
		r.Configure(storage, 0)
		r.StartSM(1)
		own := r.add(both, edr)
		want(r.T, r.look(Options{}), finding.OK, "0xffff 1/1 0x8001")
		own.AddInterface("ib0.8001", storage)
		want(r.T, r.look(Options{}), finding.Warning, "0xffff 1/1 0x8001", "WARNING: 0x8001 has no broadcast group")
	})
}

func TestNodeFilterPromisesNothingAboutOtherPorts(t *testing.T) {
	withRig(t, 2, func(r *rig) {
		r.add(both, rate.Link{Width: 4, Speed: rate.QDR})
		want(r.T, r.look(Options{PKey: storage, Nodes: Patterns{"node1"}, Try: subnet.Group{Rate: edr.Rate()}}), finding.OK, "0x8001 1/1",
			`OK: no host that matches "node1" is out`, `With 100 Gb/s, 1 port that does not match "node1" would be locked out`)

		file, err := partitions.Parse("standby.conf", strings.NewReader("s=0x0001,ipoib,rate=7: "+r.ports[0].GUID().String()+"=full;"))
		r.must(err)
		want(r.T, r.look(Options{PKey: storage, Nodes: Patterns{"node1"}, File: file}), finding.OK, "", `was seen for the ports that match "node1".`)
	})
}

func TestRateTriedOnAPartialViewIsNotOK(t *testing.T) {
	withRig(t, 0, func(r *rig) {
		r.Configure(storage, 0)
		r.StartSM(1)
		r.add(joined, edr).SetPKeys(sa.DefaultPKey, storage.Base())
		r.add(joined, edr).SetPKeys(sa.DefaultPKey, storage)
		want(r.T, r.look(Options{}), finding.OK, "")
		want(r.T, r.look(Options{Try: subnet.Group{Rate: edr.Rate()}}), finding.Warning, "", "not known whether a port would be locked out")
	})
}

func TestHostListWarnsOfAnSMThatHasJustRestarted(t *testing.T) {
	withRig(t, 3, func(r *rig) {
		r.StartSM(1)
		list, caveats := r.look(Options{PKey: storage}).HostList()
		if list != "node[1-3]" || len(caveats) != 1 || !strings.Contains(caveats[0], "just restarted") {
			r.Errorf("got %s, with %q", list, caveats)
		}
	})
}
