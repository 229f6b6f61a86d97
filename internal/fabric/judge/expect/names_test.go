package expect

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// fabricOf has a port for each description, in the default partition and on one leaf. The first has
// the GUID 1. A description that ends in "!" has not joined, and an empty one leaves its port out.
func fabricOf(descriptions ...string) *subnet.Snapshot {
	p := &subnet.Partition{PKey: sa.DefaultPKey, Group: &subnet.Group{}}
	leaf := subnet.End{Node: "leaf", NodeGUID: 0x100}
	s := &subnet.Snapshot{
		From:       subnet.Viewpoint{Device: "mlx5_0", PKeys: subnet.PKeyTable{sa.DefaultPKey}},
		Partitions: []*subnet.Partition{p},
		Devices:    []subnet.Device{{End: leaf, Kind: subnet.Switch, GUID: leaf.NodeGUID}},
	}
	for i, description := range descriptions {
		if description == "" {
			continue
		}
		guid := sa.GUID(i + 1)
		leaf.Number = i + 1
		description, out := strings.CutSuffix(description, "!")
		end := subnet.End{Node: description, NodeGUID: guid, Number: 1}
		s.Ports = append(s.Ports, &subnet.Port{End: end, GUID: guid, Peer: leaf})
		p.Members = append(p.Members, subnet.Member{GUID: guid, Full: subnet.Yes, Joined: subnet.AnswerOf(!out)})
	}
	return s
}

const factory = "MT4123 ConnectX6   Mellanox Technologies"

func TestWhatANameStandsFor(t *testing.T) {
	limited := fabricOf("n1")
	limited.From.PKeys = subnet.PKeyTable{0x7fff}
	late := fabricOf("n1")
	late.Gaps = []subnet.Gap{{Kind: subnet.PortsCame, Nodes: []string{"n2 mlx5_0"}}}
	copied := fabricOf("n1 mlx5_0", "localhost mlx5_0").WithNames(map[sa.GUID]string{2: "n1"})
	mappedAlike := fabricOf(factory, factory).WithNames(map[sa.GUID]string{1: "n1", 2: "n1"})
	twoRails := fabricOf("n1 mlx5_10", "N1.example.org mlx5_2")

	for _, c := range []struct {
		what           string
		now, earlier   *subnet.Snapshot
		selector, want string
	}{
		{"a host, in the order of its adapters", twoRails, nil, "n1", "found 2 1"},
		{"an adapter in another letter case", twoRails, nil, "N1:MLX5_2", "found 2"},
		{"a port that the adapter lacks", twoRails, nil, "n1:mlx5_2/2", "no adapter"},
		{"an adapter that the host lacks", twoRails, nil, "n1:mlx5_0", "no adapter"},
		{"an adapter in another scheme", twoRails, nil, "n1:HCA-1", "no adapter may_be_unnamed 2 1"},
		{"a host that is off", twoRails, nil, "n2", "not found"},
		{"a GUID", twoRails, nil, "0x2", "found 2"},
		{"a GUID that is not there, beside an unnamed port", fabricOf(factory), nil, "0x2", "not found"},
		{"a host beside an unnamed port", fabricOf("n1", factory), nil, "n2", "not found may_be_unnamed 2"},
		{"a name without its zeros", fabricOf("n01"), nil, "n1", "not found may_be_unnamed 1"},
		{"a partial view", limited, nil, "n2", "not found may_be_hidden"},
		{"a host that came late", late, nil, "n2", "not found no_answer"},
		{"another than the host that came late", late, nil, "n3", "not found"},
		{"clones", fabricOf("n1 mlx5_0", "n1 mlx5_0"), nil, "n1", "contested may_be_unnamed 1 2"},
		{"one short name in two domains", fabricOf("n1.a mlx5_0", "n1.b mlx5_1"), nil, "n1", "contested may_be_unnamed 1 2"},
		{"the same, with the domain", fabricOf("n1.a mlx5_0", "n1.b mlx5_1"), nil, "n1.b", "found 2"},
		{"a host that copies a name of the map", copied, nil, "n1", "found 2 mapped"},
		{"two adapters that the map names alike", mappedAlike, nil, "n1", "found 1 2 mapped"},
		{"a host that boots", fabricOf(factory), fabricOf("n1 mlx5_0"), "n1:mlx5_0", "found 1"},
		{"a host with a new name", fabricOf("other"), fabricOf("n1"), "n1", "not found may_be_unnamed 1"},
		{"a host that left, beside an unnamed port", fabricOf("", factory), fabricOf("n1", factory), "n1", "not found"},
	} {
		names := NewNames(subnet.NewModel(c.now))
		if c.earlier != nil {
			names.Recall(subnet.NewModel(c.earlier), nil)
		}
		selector, err := expectfile.ParseSelector(c.selector)
		if err != nil {
			t.Fatal(err)
		}
		if got := outlineMatch(names.Resolve(selector)[0]); got != c.want {
			t.Errorf("%s: got %q, want %q", c.what, got, c.want)
		}
	}
}

func outlineMatch(m Match) string {
	outline := []string{Found: "found", NotFound: "not found", NoAdapter: "no adapter", Contested: "contested"}[m.State]
	ports := m.Ports
	if m.Doubt != nil {
		outline += " " + m.Doubt.Reason
		ports = m.Doubt.Ports
	}
	for _, port := range ports {
		outline += fmt.Sprint(" ", uint64(port.GUID))
	}
	if len(m.Ports) > 0 && !slices.ContainsFunc(m.Ports, func(port *subnet.Port) bool { return !port.Mapped }) {
		outline += " mapped"
	}
	return outline
}
