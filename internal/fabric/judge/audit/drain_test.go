package audit

import (
	"errors"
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
	if m := judge(t, spareLeft, Options{ExpectHosts: []string{"gpu"}, Since: subnet.NewModel(gpuHost)}).Missing; len(m) != 1 || m[0].Reason != subnet.Absent {
		t.Errorf("a host that has lost its one joined port is %+v", m)
	}
	tenant.Ports[1].PKeys = []sa.PKey{0x8020, sa.DefaultPKey}
	for name, c := range map[string]struct {
		snapshot, since      *subnet.Snapshot
		expect, list, caveat string
	}{
		"a restart of the SM while half of the hosts are off": {fabricOf("n1!", "n2!", "n3!"), nil, "n[1-6]", "", "6 of 6 hosts are out"},
		"one host of two has not joined, and one is off":      {fabricOf("n1!"), nil, "n[1-2]", "n[1-2]", ""},
		"a host that may be on the other subnet":              {twoSubnets, nil, "n1,oss1", "", "give --device"},
		"unless it was on this one":                           {twoSubnets, fabricOf("n1", "oss1"), "n1,oss1", "oss1", "give --device"},
		"the names of the IPoIB addresses":                    {fabricOf("n1", "n2-ib"), nil, "n1-ib,n2,n3", "n3", "whether n2,n1-ib are"},
		"numbers without their zeros":                         {fabricOf("n01", "n02"), nil, "n[1-3]", "n3", "whether n[1-2] are"},
		"a sweep that has yet to read a name":                 {sweeping, fabricOf("n1", "n2"), "n[1-2]", "", "whether n2 is"},
		"a short list, on a fabric that has joined":           {fabricOf("n1!", "n2", "n3", "n4", "n5"), nil, "n1", "n1", ""},
		"a clone of a host that is in the group":              {fabricOf("n1", "n1!", "n2!", "n3", "n4"), nil, "", "n2", "the name of another"},
		"two adapters with one description, both out":         {fabricOf("n1!", "n1!", "n2", "n3"), nil, "", "n1", ""},
		"a host that is also in a partition out of view":      {tenant, nil, "n[1-3]", "n2", "may have IPoIB there: n2"},
	} {
		expected, _ := hostlist.Expand(c.expect)
		o := Options{ExpectHosts: expected}
		if c.since != nil {
			o.Since = subnet.NewModel(c.since)
		}
		list, caveats := hostList(judge(t, c.snapshot, o))
		if list != c.list || !strings.Contains(fmt.Sprint(caveats), c.caveat) || c.caveat == "" && caveats != nil {
			t.Errorf("%s: listed %q, with %q", name, list, caveats)
		}
	}
}

func TestADrainListIsConfirmed(t *testing.T) {
	// out has 20 hosts, of which those with some numbers have not joined.
	out := func(numbers ...int) *subnet.Snapshot {
		descriptions := make([]string, 20)
		for i := range descriptions {
			descriptions[i] = fmt.Sprint("n", i+1, map[bool]string{true: "!"}[slices.Contains(numbers, i+1)])
		}
		return fabricOf(descriptions...)
	}
	nine := out(1, 2, 3, 4, 5, 6, 7, 8, 9)
	booting := fabricOf("n1", "localhost mlx5_0!").WithNames(map[sa.GUID]string{2: "n2"})
	for name, c := range map[string]struct {
		looks    []*subnet.Snapshot
		expect   string
		list     string
		severity finding.Severity
	}{
		"nobody is out":                        {[]*subnet.Snapshot{out()}, "n[1-20]", "", finding.OK},
		"a host stays out":                     {[]*subnet.Snapshot{out(3), out(3)}, "n[1-20]", "n3", finding.Critical},
		"11 of 20 are back, and then all":      {[]*subnet.Snapshot{nine, out()}, "n[1-20]", "", finding.OK},
		"11 of 20 are back, then all but one":  {[]*subnet.Snapshot{nine, out(3), out(3)}, "n[1-20]", "n3", finding.Critical},
		"hosts keep coming back":               {[]*subnet.Snapshot{nine, out(1, 2, 3), out(1, 2), out(1)}, "n[1-20]", "", finding.Unknown},
		"one more drops out":                   {[]*subnet.Snapshot{out(3), out(3, 4)}, "n[1-20]", "n3", finding.Critical},
		"most are out":                         {[]*subnet.Snapshot{nine}, "n[1-17]", "", finding.Unknown},
		"most are out at the second look":      {[]*subnet.Snapshot{out(1), nine}, "n[1-17]", "", finding.Unknown},
		"all of four are out":                  {[]*subnet.Snapshot{nine, nine}, "n[1-4]", "n[1-4]", finding.Critical},
		"a port has the factory's description": {[]*subnet.Snapshot{booting}, "n[1-2]", "", finding.Critical},
	} {
		expected, _ := hostlist.Expand(c.expect)
		for _, o := range []Options{{ExpectHosts: expected}, {}} {
			looks := c.looks
			look := func() (*Report, error) {
				report := judge(t, looks[0], o)
				looks = looks[1:]
				return report, nil
			}
			first, _ := look()
			list, err := first.HostList(look)
			if err != nil || list.Hosts != c.list || len(looks) > 0 || o.expects() && list.Severity != c.severity {
				t.Errorf("%s: with %d looks to spare, got %+v", name, len(looks), list)
			}
			if c.expect != "n[1-20]" && c.expect != "n[1-2]" {
				break // without the expected hosts, it is another case
			}
		}
	}
}

func TestMostHostsAreCountedAmongThoseThatWereJudged(t *testing.T) {
	var descriptions []string
	for n := range 40 {
		descriptions = append(descriptions, fmt.Sprint("n", n+1, map[bool]string{true: "!"}[n < 10]))
	}
	all, _ := hostlist.Expand("n[1-40]")
	for name, o := range map[string]Options{
		"--node":                    {Nodes: nodes("n[1-8]")},
		"--node and --expect-hosts": {Nodes: nodes("n[1-8]"), ExpectHosts: all},
		"an expect file":            {Expect: expectFile(t, "[[partition]]\npkey = 0xffff\nfull = 'n[1-40]'\nipoib = 'hosts'"), Nodes: nodes("n[1-8]")},
	} {
		s := fabricOf(descriptions...)
		for i := range s.Partitions[0].Members {
			s.Partitions[0].Members[i].Full = subnet.Yes
		}
		if list, remarks := hostList(judge(t, s, o)); list != "" || !strings.Contains(fmt.Sprint(remarks), "8 of 8 hosts") {
			t.Errorf("%s: listed %q, with %q", name, list, remarks)
		}
	}
	few := Options{Expect: expectFile(t, "[[hosts]]\nnames = 'x[1-11]'")}
	if list, _ := hostList(judge(t, fabricOf(descriptions...), few)); list != "" {
		t.Errorf("all hosts of the file are listed: %s", list)
	}
}

func TestWhatARateWouldLockOutIsListedAtOnce(t *testing.T) {
	withRig(t, 6, func(r *rig) {
		list, err := r.look(Options{Try: subnet.Group{Rate: 17}}).HostList(func() (*Report, error) { return nil, errors.New("it looked again") })
		if err != nil || list.Hosts != "node[1-6]" || list.Severity != finding.Critical {
			r.Errorf("got %+v, %v", list, err)
		}
	})
}

// Hosts that were cloned from one image, and never named, all have its description.
func TestClonesDoNotExcuseEachOther(t *testing.T) {
	want(t, judge(t, fabricOf("ubuntu", "ubuntu!", "ubuntu!"), Options{}), finding.Warning, "", "WARNING: 2 ports have not joined")
}

func TestAWatchersSnapshotDoesNotSayWhoIsAMember(t *testing.T) {
	s := fabricOf("n1", "n2")
	s.From.PKeys = both
	s.Partitions = append(s.Partitions, &subnet.Partition{PKey: storage, Group: &subnet.Group{}, OnlyJoined: true, Members: slices.Clone(s.Partitions[0].Members[:1])})
	want(t, judge(t, s, Options{PKey: storage, Nodes: nodes("n2")}), finding.Warning, "", "n2 is not in the group of 0x8001")
}
