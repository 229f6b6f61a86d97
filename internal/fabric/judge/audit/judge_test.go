package audit

import (
	"strings"
	"testing"
	"time"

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
		want(r.T, r.look(Options{PKey: storage, Nodes: nodes("node1"), Try: subnet.Group{Rate: edr.Rate()}}), finding.OK, "0x8001 1/1",
			`OK: no host that matches "node1" is out`, `With 100 Gb/s, 1 port that does not match "node1" would be locked out`)

		file, err := partitions.Parse("standby.conf", strings.NewReader("s=0x0001,ipoib,rate=7: "+r.ports[0].GUID().String()+"=full;"))
		r.must(err)
		want(r.T, r.look(Options{PKey: storage, Nodes: nodes("node1"), Rules: file}), finding.OK, "", `was seen for the ports that match "node1".`)
	})
}

func TestRateTriedOnAPartialViewIsNotOK(t *testing.T) {
	withRig(t, 0, func(r *rig) {
		r.Configure(storage, 0)
		r.StartSM(1)
		r.add(joined, edr).SetPKeys(sa.DefaultPKey, storage.Base())
		r.add(joined, edr).SetPKeys(sa.DefaultPKey, storage)
		r.add(joined, edr).SetPKeys(sa.DefaultPKey, storage.Base())
		want(r.T, r.look(Options{}), finding.OK, "")
		want(r.T, r.look(Options{Try: subnet.Group{Rate: edr.Rate()}}), finding.Warning, "", "not known whether a port would be locked out")
	})
}

func TestARuleWithoutARateSaysNoRate(t *testing.T) {
	withRig(t, 0, func(r *rig) {
		r.Configure(sa.DefaultPKey, 2) // as NVIDIA's SM makes it
		r.StartSM(1)
		r.add(joined, rate.Link{Width: 1, Speed: rate.SDR})
		file, err := partitions.Parse("p.conf", strings.NewReader("Default=0x7fff,ipoib : ALL=full;"))
		r.must(err)
		want(r.T, r.look(Options{Rules: file}), finding.Warning, "", "WARNING: 1 link is degraded Partition",
			"the group's rate is 2.5 Gb/s, and the file gives none")
	})
}

func TestNodeTakesListsAsWellAsGlobs(t *testing.T) {
	withRig(t, 12, func(r *rig) {
		r.add(joined, edr, edr)
		for pattern, wanted := range map[string]string{
			"node[9-11]":               "node10 mlx5_0,node11 mlx5_0,node9 mlx5_0",
			"node2, NODE3.example.org": "node2 mlx5_0,node3 mlx5_0",
			"node13:mlx5_1":            "node13 mlx5_1",
			"node1[!0-2]":              "node13 mlx5_0,node13 mlx5_1",
			"node13 mlx5_0":            "node13 mlx5_0",
			r.ports[4].GUID().String(): "node5 mlx5_0",
		} {
			var got []string
			for _, port := range r.look(Options{PKey: sa.DefaultPKey, Nodes: nodes(pattern)}).Partitions[0].Ports {
				got = append(got, port.Node)
			}
			if strings.Join(got, ",") != wanted {
				r.Errorf("%s selects %q", pattern, got)
			}
		}
		want(r.T, r.look(Options{Nodes: nodes("node[12-15]")}), finding.Warning, "", "WARNING: this port does not see node[14-15]")
		want(r.T, r.look(Options{PKey: storage, Nodes: nodes("node[12-13]")}), finding.Warning, "", "node13 is not a member of 0x8001")
	})
}

func TestAHealthyFabricFitsInAFewLines(t *testing.T) {
	withRig(t, 0, func(r *rig) {
		pkeys := []sa.PKey{sa.DefaultPKey}
		for pkey := range sa.PKey(30) {
			pkeys = append(pkeys, storage+pkey)
			r.Configure(storage+pkey, rate40)
		}
		r.StartSM(1)
		for range 50 {
			r.add(pkeys, edr, edr)
		}
		var b strings.Builder
		r.must(r.look(Options{}).WriteText(&b))
		if strings.Count(b.String(), "\n") > 10 || !strings.HasPrefix(b.String(), "OK") {
			r.Error(b.String())
		}
	})
}

func TestATopologyIsJudgedByWhatItShows(t *testing.T) {
	s := fabricOf("n1", "n2")
	s.From = subnet.Viewpoint{}
	s.Partitions = nil
	s.Ports[0].Link = subnet.NewLink(edr)
	s.Ports[1].Link = subnet.NewLink(oneLane)
	want(t, judge(t, s, Options{Try: subnet.Group{Rate: rate40}}), finding.Critical, "0xffff",
		"1 port would be locked out: n2", "1 link runs at 1xQDR, which looks like lost lanes", "a topology does not show who is in a group")
}

func TestAnExpectFileSilencesOnlyThePartitionsThatItNames(t *testing.T) {
	withRig(t, 0, func(r *rig) {
		r.Configure(storage, 0)
		r.StartSM(1)
		r.add(both, edr)
		r.add(joined, rate.Link{Width: 4, Speed: rate.DDR})
		r.add(nil, edr)
		hosts := "[[hosts]]\nnames = 'node[1-3]'\n"
		file := expectFile(r.T, hosts)
		want(r.T, r.look(Options{Expect: file, PKey: storage}), finding.Critical, "", "CRITICAL: 0x8001 has no broadcast group")
		want(r.T, r.look(Options{Expect: file, Nodes: nodes("node2")}), finding.Critical, "", "CRITICAL: 1 port cannot join")
		want(r.T, r.look(Options{Expect: file, Nodes: nodes("node3")}), finding.Warning, "", "WARNING: 1 port has not joined")
		file = expectFile(r.T, hosts+"[[partition]]\npkey = 0xffff\nfull = '*'\nipoib = 'none'")
		want(r.T, r.look(Options{Expect: file, PKey: sa.DefaultPKey}), finding.OK, "")
	})
}

func TestASilentSAIsSaidOnce(t *testing.T) {
	withRig(t, 2, func(r *rig) {
		r.StopSM()
		file := expectFile(r.T, "[[hosts]]\nnames = 'node[1-2]'\n[[partition]]\npkey = 0x8001\ntenant = 'a'\nfull = 'node1'\nipoib = 'hosts'")
		report := r.look(Options{Expect: file})
		var b strings.Builder
		r.must(report.WriteText(&b))
		if report.Severity != finding.Unknown || len(report.Unjudged) == 0 || strings.Count(b.String(), "\n") > 6 {
			r.Error(b.String())
		}
	})
}

func TestALaterSnapshotIsNoPartialView(t *testing.T) {
	earlier, later := fabricOf("n1"), fabricOf("n1")
	later.Taken = earlier.Taken.Add(time.Hour)
	if got := judge(t, earlier, Options{Since: subnet.NewModel(later)}).Summary; got != "WARNING: the snapshot of --since is the later one" {
		t.Error(got)
	}
}
