package audit

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// fabricOf has a port for each description, in the default partition. One that ends in "!" has not joined.
func fabricOf(descriptions ...string) *subnet.Snapshot {
	p := &subnet.Partition{PKey: sa.DefaultPKey, Group: &subnet.Group{}}
	s := &subnet.Snapshot{From: subnet.Viewpoint{Device: "mlx5_0", PKeys: joined}, Partitions: []*subnet.Partition{p}}
	for i, description := range descriptions {
		guid := sa.GUID(i + 1)
		description, out := strings.CutSuffix(description, "!")
		s.Ports = append(s.Ports, &subnet.Port{End: subnet.End{Node: description, NodeGUID: guid, Number: 1}, GUID: guid})
		p.Members = append(p.Members, subnet.Member{GUID: guid, Joined: subnet.AnswerOf(!out)})
	}
	return s
}

func TestADrainListIsNeverAGuess(t *testing.T) {
	twoSubnets, tenant := fabricOf("n1"), fabricOf("n1", "n2!", "n3")
	twoSubnets.From.Elsewhere = []string{"mlx5_1/1"}
	sweeping, gpuHost, spareLeft := fabricOf("n1"), fabricOf("n1", "gpu a!", "gpu b"), fabricOf("n1", "gpu a!")
	sweeping.Gaps = []subnet.Gap{{Kind: subnet.PortsCame, Nodes: []string{""}}}
	if m := judge(t, spareLeft, Options{Expect: []string{"gpu"}, Since: gpuHost}).Missing; len(m) != 1 || m[0].Reason != subnet.Absent {
		t.Errorf("a host that has lost its one joined port is %+v", m)
	}
	tenant.Ports[1].PKeys = []sa.PKey{0x8020, sa.DefaultPKey}
	for name, c := range map[string]struct {
		snapshot, since      *subnet.Snapshot
		expect, list, caveat string
	}{
		"a restart of the SM while half of the hosts are off": {fabricOf("n1!", "n2!", "n3!"), nil, "n[1-6]", "n[4-6]", "not listed: n[1-3]"},
		"one host of two has not joined, and one is off":      {fabricOf("n1!"), nil, "n[1-2]", "n[1-2]", ""},
		"a host that may be on the other subnet":              {twoSubnets, nil, "n1,oss1", "", "give --device"},
		"unless it was on this one":                           {twoSubnets, fabricOf("n1", "oss1"), "n1,oss1", "oss1", "give --device"},
		"the names of the IPoIB addresses":                    {fabricOf("n1", "n2-ib"), nil, "n1-ib,n2,n3", "n3", "not listed: n2,n1-ib"},
		"numbers without their zeros":                         {fabricOf("n01", "n02"), nil, "n[1-3]", "n3", "not listed: n[1-2]"},
		"a sweep that has yet to read a name":                 {sweeping, fabricOf("n1", "n2"), "n[1-2]", "", "not listed: n2"},
		"a short list, on a fabric that has joined":           {fabricOf("n1!", "n2", "n3", "n4", "n5"), nil, "n1", "n1", ""},
		"a clone of a host that is in the group":              {fabricOf("n1", "n1!", "n2!", "n3", "n4"), nil, "", "n2", "the name of another"},
		"two adapters with one description, both out":         {fabricOf("n1!", "n1!", "n2", "n3"), nil, "", "n1", ""},
		"a host that is also in a partition out of view":      {tenant, nil, "n[1-3]", "n2", "may have IPoIB there: n2"},
	} {
		expected, _ := hostlist.Expand(c.expect)
		list, caveats := judge(t, c.snapshot, Options{Expect: expected, Since: c.since}).HostList()
		if list != c.list || !strings.Contains(fmt.Sprint(caveats), c.caveat) || c.caveat == "" && caveats != nil {
			t.Errorf("%s: listed %q, with %q", name, list, caveats)
		}
	}
}

// Hosts that were cloned from one image, and never named, all have its description.
func TestClonesDoNotExcuseEachOther(t *testing.T) {
	want(t, judge(t, fabricOf("ubuntu", "ubuntu!", "ubuntu!"), Options{}), finding.Warning, "", "WARNING: 2 ports have not joined")
}

func TestAWatchersSnapshotDoesNotSayWhoIsAMember(t *testing.T) {
	s := fabricOf("n1", "n2")
	s.From.PKeys = both
	s.Partitions = append(s.Partitions, &subnet.Partition{PKey: storage, Group: &subnet.Group{}, OnlyJoined: true, Members: slices.Clone(s.Partitions[0].Members[:1])})
	want(t, judge(t, s, Options{PKey: storage, Nodes: Patterns{"n2"}}), finding.Warning, "", "n2 is not in the group of 0x8001")
}
