package expect

import (
	"fmt"
	"strings"
	"testing"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

func expand(t *testing.T, list string) []string {
	t.Helper()
	hosts, err := hostlist.Expand(list)
	if err != nil {
		t.Fatal(err)
	}
	return hosts
}

func with(s *subnet.Snapshot, change func(*subnet.Snapshot)) *subnet.Snapshot {
	change(s)
	return s
}

func withGap(s *subnet.Snapshot, gap subnet.Gap) *subnet.Snapshot {
	s.Gaps = append(s.Gaps, gap)
	return s
}

func TestADrainListIsNeverAGuess(t *testing.T) {
	twoSubnets := with(fabricOf("n1"), func(s *subnet.Snapshot) { s.From.Elsewhere = []string{"mlx5_1/1"} })
	sweeping := withGap(fabricOf("n1"), subnet.Gap{Kind: subnet.PortsCame, Nodes: []string{""}})
	restarted := withGap(fabricOf("n1!"), subnet.Gap{Kind: subnet.ManagerRestarted})
	unconfirmed := withGap(fabricOf("n1!"), subnet.Gap{Kind: subnet.NoSecondLook})
	noGroup := with(fabricOf("n1!"), func(s *subnet.Snapshot) { s.Partitions[0].Group, s.Partitions[0].NoGroup = nil, true })
	newAdapter := with(fabricOf("", "n1 b!"), func(s *subnet.Snapshot) { s.Ports[0].Peer.Number = 1 })
	bootsBehindMap := fabricOf(factory + "!").WithNames(map[sa.GUID]string{1: "n1"})

	for _, c := range []struct {
		what                   string
		now, earlier           *subnet.Snapshot
		hosts, outcomes, drain string
	}{
		{"one has not joined, and one is off", fabricOf("n1!"), nil, "n[1-2],N1", "n1:not_joined n2:absent", "n[1-2]"},
		{"the scheduler's spelling", fabricOf("N1.example.org!"), nil, "n1", "n1:not_joined", "n1"},
		{"a spare port", fabricOf("n1 a!", "n1 b"), nil, "n1", "", ""},
		{"perhaps on another subnet", twoSubnets, nil, "n1,oss1", "oss1:may_be_hidden?", ""},
		{"unless it was on this one", twoSubnets, fabricOf("n1", "oss1"), "n1,oss1", "oss1:absent@2", "oss1"},
		{"names of addresses", fabricOf("n1", "n2-ib"), nil, "n1-ib,n2,n3", "n1-ib:may_be_unnamed? n2:may_be_unnamed? n3:absent", "n3"},
		{"a sweep that has yet to read a name", sweeping, fabricOf("n1", "n2"), "n[1-2]", "n2:no_answer?", ""},
		{"a restart of the SM", restarted, nil, "n[1-2]", "n1:no_answer? n2:no_answer?", ""},
		{"perhaps a restart of the SM", unconfirmed, nil, "n[1-2]", "n1:no_answer? n2:no_answer?", ""},
		{"no group that this port can see", noGroup, nil, "n1", "n1:may_be_hidden?", ""},
		{"a clone that is in the group", fabricOf("n1", "n1!"), nil, "n1", "", ""},
		{"two adapters with one description, both out", fabricOf("n1!", "n1!"), nil, "n1", "n1:not_joined", "n1"},
		{"the loss of the one joined port", fabricOf("n1 a!"), fabricOf("n1 a!", "n1 b"), "n1", "n1:absent@2", "n1"},
		{"the loss of a spare port", fabricOf("n1 a!"), fabricOf("n1 a", "n1 b!"), "n1", "n1:not_joined", "n1"},
		{"a new adapter on the old cable", newAdapter, fabricOf("n1 a"), "n1", "n1:not_joined", "n1"},
		{"joined under a new name", fabricOf("other"), fabricOf("n1"), "n1", "n1:may_be_unnamed?", ""},
		{"the same, for one of two ports", fabricOf("other a", "n1 b!"), fabricOf("n1 a", "n1 b!"), "n1", "n1:may_be_unnamed?", ""},
		{"joined under no name", fabricOf(factory), fabricOf("n1"), "n1", "", ""},
		{"a boot", fabricOf(factory + "!"), nil, "n1", "n1:may_be_unnamed?", ""},
		{"a boot of a host that is known", fabricOf(factory + "!"), fabricOf("n1"), "n1", "n1:not_joined", ""},
		{"a boot behind a name of the map", bootsBehindMap, nil, "n1", "n1:not_joined", ""},
	} {
		q := Question{Hosts: expand(t, c.hosts)}
		if c.earlier != nil {
			q.Earlier = subnet.NewModel(c.earlier)
		}
		v := Judge(subnet.NewModel(c.now), q)
		if got, drain := outlineOutcomes(v), hostlist.Fold(v.Drain()); got != c.outcomes || drain != c.drain {
			t.Errorf("%s: got %q and drains %q", c.what, got, drain)
		}
		if (v.Severity() == finding.OK) != (c.outcomes == "") {
			t.Errorf("%s: the verdict is %v", c.what, v.Severity())
		}
	}
}

// outlineOutcomes marks an uncertain outcome with "?", and the switch port of a lost port with "@".
func outlineOutcomes(v *Verdict) string {
	var words []string
	for _, outcome := range v.Outcomes {
		word := outcome.Host + ":" + outcome.Reason
		if outcome.Uncertain {
			word += "?"
		}
		for _, port := range outcome.LastSeen {
			word += fmt.Sprint("@", port.SwitchPort)
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func TestOnePortWithNoNameExcusesAtMostOneHost(t *testing.T) {
	m := subnet.NewModel(fabricOf("n1", "n2", "n3", factory))
	v := Judge(m, Question{Hosts: expand(t, "n[1-105]")})
	if len(v.Unmet) != 1 || len(v.Unjudged) != 1 || v.Drain() != nil {
		t.Fatalf("got %+v", v)
	}
	const absent = "at least 101 of n[4-105] are not on the fabric, since only 1 adapter names no host"
	if got := v.Unmet[0]; got.Message != absent || got.HostCount() != 101 || v.Severity() != finding.Critical {
		t.Errorf("got %+v", got)
	}
	doubt := v.Unjudged[0]
	for _, want := range []string{"0x0000000000000004", "leaf port 4", "rdma-ndd", "fabric --names"} {
		if !strings.Contains(doubt.Sentences(), want) {
			t.Errorf("%q is not in %q", want, doubt.Sentences())
		}
	}
	if v := Judge(m, Question{Hosts: expand(t, "n[1-4]")}); v.Severity() != finding.Unknown {
		t.Errorf("with as many hosts as unnamed ports, got %+v", v)
	}
}

func TestTheShortFormInOnePartition(t *testing.T) {
	const storage, rate40 = 0x8001, 7
	s := fabricOf("in", "idle", "slow", "small", "outside")
	s.From.PKeys = append(s.From.PKeys, storage)
	s.Ports[2].Link = subnet.ParseLink("1xQDR")
	s.Ports[3].MTU = 1
	members := []subnet.Member{{GUID: 1, Joined: subnet.Yes}, {GUID: 2, Joined: subnet.No}, {GUID: 3, Joined: subnet.No}, {GUID: 4, Joined: subnet.No}}
	p := &subnet.Partition{PKey: storage, Group: &subnet.Group{Rate: rate40, MTU: 4}, Members: members}
	s.Partitions = append(s.Partitions, p)
	q := Question{Hosts: expand(t, "in,idle,slow,small,outside"), PKey: storage}
	want := "idle:not_joined slow:port_too_slow small:mtu_too_small outside:not_in_partition"
	if got := outlineOutcomes(Judge(subnet.NewModel(s), q)); got != want {
		t.Errorf("got %q", got)
	}

	p.Group, p.NoGroup = nil, true
	q.Only = func(host string) bool { return host == "in" || host == "outside" }
	if got := outlineOutcomes(Judge(subnet.NewModel(s), q)); got != "in:no_group outside:not_in_partition" {
		t.Errorf("with no group, got %q", got)
	}
}

func TestAHostThatMayHaveIPoIBInAnotherPartitionHasANote(t *testing.T) {
	s := fabricOf("n1", "n2!")
	s.Ports[1].PKeys = subnet.PKeyTable{0x8020, sa.DefaultPKey}
	v := Judge(subnet.NewModel(s), Question{Hosts: expand(t, "n[1-2]")})
	if len(v.Notes) != 1 || !strings.HasSuffix(v.Notes[0].Message, "may have IPoIB there: n2") {
		t.Errorf("got %+v", v)
	}
}
