package subnet

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"strconv"
	"strings"
	"testing"

	"ipoib-agent/sa"
)

const storage sa.PKey = 0x8001

// threePorts is seen from the first, which has a P_Key table. No partition is filled in yet.
func threePorts(own ...sa.PKey) *Snapshot {
	s := &Snapshot{From: Viewpoint{Device: "mlx5_0", GUID: 1, PKeys: own}}
	for guid := sa.GUID(1); guid <= 3; guid++ {
		s.Ports = append(s.Ports, &Port{End: End{Node: fmt.Sprint("n", uint64(guid)), NodeGUID: guid, Number: 1}, GUID: guid})
	}
	return s
}

func TestStanding(t *testing.T) {
	listed := func(s *Snapshot, p Partition) *Snapshot {
		p.PKey = storage
		p.Group = &Group{}
		s.Partitions = []*Partition{&p}
		return s
	}
	two := []Member{{GUID: 1, Joined: Yes}, {GUID: 2, Full: Yes, Joined: No}}
	keyed := threePorts(0xffff)
	keyed.From.Keyed = true
	keyed.Ports[1].PKeys = PKeyTable{0x7fff, 0x0001}
	keyed.Ports[2].PKeys = PKeyTable{0x7fff}
	with := func(s *Snapshot, gap Gap) *Snapshot {
		s.Gaps = append(s.Gaps, gap)
		return s
	}
	whole := func() *Snapshot { return listed(threePorts(0xffff, storage), Partition{Members: two}) }

	// Each port has three letters, for member, full and joined: yes, no or unknown.
	for name, c := range map[string]struct {
		snapshot     *Snapshot
		want, reason string
	}{
		"a full member's list":         {whole(), "yyy yyn nnu", ""},
		"a limited member's list":      {listed(threePorts(0xffff, 0x0001), Partition{Members: two}), "yny yyn unu", "limited_view"},
		"only who has joined":          {listed(threePorts(0xffff, storage), Partition{Members: two[:1], OnlyJoined: true}), "yyy uun uun", "only_joined"},
		"another's partition":          {threePorts(0xffff), "nnu uuu uuu", "not_a_member"},
		"the same, with the key":       {keyed, "nnu ynu nnu", "not_a_member"},
		"a port that left":             {with(whole(), Gap{Kind: PortsLeft, At: []End{{NodeGUID: 2, Number: 1}}}), "yyy uuu nnu", "ports_left"},
		"the same, in an older file":   {with(whole(), Gap{Kind: PortsLeft, Nodes: []string{"n2"}}), "yyy uuu nnu", "ports_left"},
		"a restart of the SM":          {with(whole(), Gap{Kind: ManagerRestarted}), "yyu uuu uuu", "sm_restarted"},
		"a change of this group":       {with(whole(), Gap{Kind: GroupChanged, PKey: storage}), "yyu yyu nnu", "group_changed"},
		"a change of some other group": {with(whole(), Gap{Kind: GroupChanged, PKey: 0x8002}), "yyy yyn nnu", ""},
	} {
		m := NewModel(c.snapshot)
		var got []string
		for _, port := range m.Ports {
			s := m.Standing(port.GUID, storage)
			got = append(got, answerWords[s.Member][:1]+answerWords[s.Full][:1]+answerWords[s.Joined][:1])
		}
		reason := ""
		if doubt := m.DoubtIn(storage, standings); doubt != nil {
			reason = doubt.Code
		}
		if strings.Join(got, " ") != c.want || reason != c.reason {
			t.Errorf("%s: got %q and the doubt %q", name, got, reason)
		}
	}
}

func TestADoubtAboutOneCableCoversNoOther(t *testing.T) {
	end := func(node sa.GUID, number int) End { return End{NodeGUID: node, Number: number} }
	s := threePorts(0xffff)
	s.Gaps = []Gap{{Kind: HiddenCables, Count: 2, At: []End{end(10, 1), end(11, 1)}}}
	m := NewModel(s)
	if m.Shows(AllCables) || m.WouldShowCable(Cable{A: end(10, 1), B: end(11, 1)}) || !m.WouldShowCable(Cable{A: end(10, 2), B: end(11, 1)}) {
		t.Error("two ports that are up may have a cable between them, and no other two")
	}
	s.Gaps[0].At = nil // as the first format has it
	if NewModel(s).WouldShowCable(Cable{A: end(10, 2), B: end(11, 2)}) {
		t.Error("a count of ports, without their names, may be about any cable")
	}
}

func TestAGapFromALaterReleaseHidesEverything(t *testing.T) {
	s := threePorts(0xffff)
	s.Gaps = []Gap{{Kind: "of_the_future"}}
	if m := NewModel(s); m.Shows(SomePorts) || !strings.Contains(m.Doubt(AllPorts).Message, "of_the_future") {
		t.Error("it passes as harmless")
	}
}

func TestEachKindOfGapHasItsMeaning(t *testing.T) {
	file, err := parser.ParseFile(token.NewFileSet(), "gap.go", nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	kinds := 0
	ast.Inspect(file, func(node ast.Node) bool {
		if spec, isValue := node.(*ast.ValueSpec); isValue && fmt.Sprint(spec.Type) == "GapKind" {
			kinds++
			kind, _ := strconv.Unquote(spec.Values[0].(*ast.BasicLit).Value)
			words := NewModel(threePorts(0xffff)).word(Gap{Kind: GapKind(kind)}).Sentences()
			if _, known := meanings[GapKind(kind)]; !known || strings.ContainsAny(words, "{}") {
				t.Errorf("%s: %s", kind, words)
			}
		}
		return true
	})
	if kinds != len(meanings) {
		t.Errorf("%d kinds, and %d meanings", kinds, len(meanings))
	}
}
