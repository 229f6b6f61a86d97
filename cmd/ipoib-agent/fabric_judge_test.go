package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/internal/test/lab"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// Here the real OpenSM judges `fabric`, on random fabrics: every port tries to
// join, some leave, and the report must have exactly those ports and causes.

func TestFabricAgreesWithOpenSMAndWithPlan(t *testing.T) {
	if testing.Short() {
		t.Skip("needs OpenSM")
	}
	seen := map[string]int{}
	for seed := range uint64(10) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			c := newCluster(t, rand.New(rand.NewPCG(seed, 14)))
			for _, p := range c.partitions {
				c.tryJoins(p)
			}
			for _, from := range c.ports[:3] {
				if from.number == 1 { // ibsim lets a client be only a first port
					c.checkView(viewer{from, false}, seen)
					c.checkView(viewer{from, true}, seen)
					c.checkSources(from)
				}
			}
			c.checkAgainstPlan()
		})
	}
	for _, kind := range []string{"in", "port_too_slow", "mtu_too_small", "not_joined", "limited", "no group"} {
		if seen[kind] == 0 {
			t.Errorf("no seed had the case %q: %v", kind, seen)
		}
	}
	t.Log(seen)
}

type cluster struct {
	*testing.T
	random     *rand.Rand
	fabric     *lab.Fabric
	file       string // partitions.conf
	ports      []*clusterPort
	partitions []*clusterPartition
	probes     uint16
}

type clusterPort struct {
	node, description string
	number            int
	guid              sa.GUID
	link              string
	peer              string // such as "leaf0/3"
}

type clusterPartition struct {
	pkey    sa.PKey
	group   *sa.Member // nil without the ipoib flag
	isFull  map[*clusterPort]bool
	outcome map[*clusterPort]string // "in", or why not
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// newCluster starts a random fabric. Its first host is a full member of every partition.
func newCluster(t *testing.T, random *rand.Rand) *cluster {
	c := &cluster{T: t, random: random, file: filepath.Join(t.TempDir(), "partitions.conf")}
	link := func() string {
		return oneOf(random, "1x", "2x", "4x", "4x", "4x", "8x") + oneOf(random, "SDR", "DDR", "QDR", "FDR", "EDR", "HDR")
	}
	var hosts []lab.Host
	for i := range 10 + random.IntN(25) {
		h := lab.Host{Name: fmt.Sprint("h", i), Link: link(), GUID: sa.GUID(i+1) << 12}
		h.Description = oneOf(random, h.Name+" mlx5_0", h.Name+" HCA-1", "MT4123 ConnectX6 Mellanox Technologies")
		if random.IntN(4) == 0 {
			h.SecondLink = link()
		}
		hosts = append(hosts, h)
		for n, link := range strings.Fields(h.Link + " " + h.SecondLink) {
			cable := len(c.ports) + 2 // after those of the two SMs
			c.ports = append(c.ports, &clusterPort{h.Name, h.Description, n + 1, h.GUID + sa.GUID(n+1), link, fmt.Sprintf("leaf%d/%d", cable/32, cable%32+1)})
		}
	}
	hosts = append(hosts,
		lab.Host{Name: "sharp", Link: "1xSDR", GUID: 0xa0000, DeviceID: 0xcf09, Description: "Mellanox Technologies Aggregation Node"},
		lab.Host{Name: "router", Link: "4xSDR", GUID: 0xb0000, Router: true})
	c.ports = append(c.ports,
		&clusterPort{"sm", "sm", 1, 0x100001, "4xEDR", "leaf0/1"},
		&clusterPort{"standby", "standby", 1, 0x100003, "4xEDR", "leaf0/2"})

	conf := c.randomRule(sa.DefaultPKey) + c.randomRule(0x8001) + c.randomRule(0x8010) + c.randomRule(0x8100)
	lab.WriteFile(t, c.file, conf)
	c.fabric = startFabric(t, lab.Spec{Hosts: hosts, Partitions: conf, Options: fmt.Sprint("lmc ", random.IntN(3))})
	return c
}

func (c *cluster) randomRule(pkey sa.PKey) string {
	p := &clusterPartition{pkey: pkey, isFull: map[*clusterPort]bool{}, outcome: map[*clusterPort]string{}}
	c.partitions = append(c.partitions, p)
	rule := fmt.Sprintf("p%x=%v", uint16(pkey), pkey.Base())
	if c.random.IntN(5) > 0 {
		p.group = &sa.Member{Rate: rate.All()[c.random.IntN(16)], MTU: oneOf[sa.MTU](c.random, 3, 4, 4, 4, 5)}
		rule += fmt.Sprintf(",ipoib,rate=%d,mtu=%d", p.group.Rate, p.group.MTU)
	}
	rule += " : ALL_ROUTERS=full, 0xa0001=full"
	for i, port := range c.ports {
		if i == 0 || pkey == sa.DefaultPKey || c.random.IntN(4) > 0 {
			p.isFull[port] = i == 0 || port.node == "sm" || c.random.IntN(3) > 0
			rule += fmt.Sprintf(",\n  %v=%s", port.guid, map[bool]string{true: "full", false: "limited"}[p.isFull[port]])
		}
	}
	return rule + ";\n"
}

// tryJoins lets every port of the fabric try a partition's group, and some leave it again.
func (c *cluster) tryJoins(p *clusterPartition) {
	if p.group == nil {
		return
	}
	for _, port := range c.ports {
		client := c.fabric.Dial(map[int]string{1: port.node, 2: "sm"}[port.number])
		_, err := client.Set(c.Context(), client.Call, client.JoinRecord(port.guid, p.pkey), lab.JoinMask)
		_, isMember := p.isFull[port]
		switch {
		case err != nil && !errors.Is(err, sa.StatusInvalid), err == nil && !isMember:
			c.Fatalf("%s in %v: %v", port.node, p.pkey, err)
		case err == nil:
			p.outcome[port] = "in"
		case c.admitsAtSmallestMTU(client, port, p):
			p.outcome[port] = "mtu_too_small"
		default:
			p.outcome[port] = "port_too_slow"
		}
		client.Close()
		if err == nil && port.number == 1 && c.random.IntN(4) == 0 {
			c.fabric.Leave(port.node, p.pkey)
			p.outcome[port] = "not_joined"
		}
	}
}

// admitsAtSmallestMTU has OpenSM tell the cause of a refusal, which its answer
// does not: the port tries a group of its own that differs only in the MTU.
func (c *cluster) admitsAtSmallestMTU(client *lab.Client, port *clusterPort, p *clusterPartition) bool {
	c.probes++
	r := client.JoinRecord(port.guid, p.pkey)
	r.MGID = sa.NewGID(0xff120001<<32, sa.GUID(c.probes))
	r.QKey, r.RateSelector, r.Rate, r.MTUSelector, r.MTU = 1, sa.Exactly, p.group.Rate, sa.Exactly, 1
	_, err := client.Set(c.Context(), client.Call, r, lab.JoinMask|sa.MaskQKey|sa.MaskTClass|sa.MaskSL|sa.MaskFlowLabel|
		sa.MaskRateSelector|sa.MaskRate|sa.MaskMTUSelector|sa.MaskMTU)
	return err == nil
}

func (p *clusterPartition) connects(a, b *clusterPort) bool {
	fullA, hasA := p.isFull[a]
	fullB, hasB := p.isFull[b]
	return hasA && hasB && (fullA || fullB || a == b)
}

// A viewer is the port that asks, with or without the SA's key.
type viewer struct {
	*clusterPort
	keyed bool
}

// hostIsIn reports whether another port of the same adapter is seen, and is in the group.
func (c *cluster) hostIsIn(p *clusterPartition, from viewer, port *clusterPort) bool {
	return slices.ContainsFunc(c.ports, func(other *clusterPort) bool {
		return other.node == port.node && p.outcome[other] == "in" && c.sees(from, other)
	})
}

func (c *cluster) sees(from viewer, port *clusterPort) bool {
	return slices.ContainsFunc(c.partitions, func(in *clusterPartition) bool { return in.connects(from.clusterPort, port) })
}

// shows reports whether one port sees another as a member of a partition.
func (c *cluster) shows(p *clusterPartition, from viewer, port *clusterPort) bool {
	_, isMember := p.isFull[port]
	return p.connects(from.clusterPort, port) || isMember && (from.keyed || p.pkey == sa.DefaultPKey) && c.sees(from, port)
}

// checkView requires the report from one port to be exactly what that port may know.
func (c *cluster) checkView(from viewer, seen map[string]int) {
	type view struct {
		Members, In       int
		Limited, HasGroup bool
		Out               []string
	}
	want, got, code := map[string]view{}, map[string]view{}, 0
	seesSwitches := c.partitions[0].isFull[from.clusterPort]
	for _, p := range c.partitions {
		if _, isMember := p.isFull[from.clusterPort]; !isMember {
			continue
		}
		v := view{Limited: !p.isFull[from.clusterPort] && (!from.keyed || !seesSwitches), HasGroup: p.group != nil}
		for _, port := range c.ports {
			if !c.shows(p, from, port) {
				continue
			}
			v.Members++
			seen[p.outcome[port]]++
			switch outcome := p.outcome[port]; outcome {
			case "":
			case "in":
				v.In++
			case "port_too_slow", "mtu_too_small":
				if !c.hostIsIn(p, from, port) {
					code = 2
				}
				fallthrough
			default:
				peer := map[bool]string{true: port.peer, false: "/0"}[seesSwitches]
				v.Out = append(v.Out, fmt.Sprintln(port.guid, port.description, port.number, outcome, port.link, peer))
			}
		}
		slices.Sort(v.Out)
		want[p.pkey.String()] = v
		if v.Limited {
			seen["limited"]++
		}
		if !v.HasGroup {
			seen["no group"]++
		}
	}

	args := []string{"fabric", "--ibsim", from.node, "--json"}
	if from.keyed {
		args = append(args, "--config", writeConfig(c.T, lab.KeyConfig(c.T, 1)))
	}
	r := call(c.T, args...)
	report := r.fabricJSON()
	for _, p := range report.Partitions {
		v := view{Members: p.Members, In: p.In, Limited: p.Limited, HasGroup: p.Group != nil}
		for _, port := range p.Out {
			v.Out = append(v.Out, fmt.Sprintln(port.GUID, port.Node, port.Port, port.Reason, port.Link, fmt.Sprint(port.Peer, "/", port.PeerPort)))
		}
		slices.Sort(v.Out)
		got[p.PKey] = v
	}
	if diff := cmp.Diff(want, got); diff != "" {
		c.Errorf("from %s (-OpenSM +fabric):\n%s", from.node, diff)
	}
	if (r.code == 2) != (code == 2) || r.code == 3 || len(report.DegradedLinks) > 0 {
		c.Errorf("from %s: exit code %d with\n%s", from.node, r.code, r.stdout)
	}
}

// checkAgainstPlan requires the same verdict from files as from the SA.
func (c *cluster) checkAgainstPlan() {
	topology := filepath.Join(c.TempDir(), "topology")
	lab.WriteFile(c.T, topology, c.fabric.Run("sm", "ibnetdiscover"))
	try := fmt.Sprint(rate.All()[c.random.IntN(18)].Gbps())
	verdicts := func(args ...string) (lines []string) {
		for _, p := range call(c.T, append(args, "--partitions", c.file, "--rate", try, "--json")...).fabricJSON().Partitions {
			lines = append(lines, fmt.Sprintln(p.PKey, p.Members, p.SafeRate))
			for _, port := range p.LockedOut {
				port.Reason, port.Peer, port.PeerPort = "", "", 0 // checkView has these
				lines = append(lines, fmt.Sprintln(p.PKey, port))
			}
		}
		return lines
	}
	// A topology has no MTUs, so the live fabric is tried at one that locks nobody out.
	planned, live := verdicts("plan", "--topology", topology), verdicts("fabric", "--ibsim", "h0", "--mtu", "256")
	if diff := cmp.Diff(planned, live); diff != "" || len(planned) < len(c.partitions) {
		c.Errorf("at %s Gb/s (-plan +fabric):\n%s", try, diff)
	}
	if d := call(c.T, "fabric", "--ibsim", "h0", "--partitions", c.file, "--json").fabricJSON().Differences; len(d) > 0 {
		c.Errorf("the fabric differs from the file that made it: %+v", d)
	}
}

// fabricJSON is the JSON that scripts are promised, written out apart from the code.
type fabricJSON struct {
	Partitions []struct {
		PKey        string
		Members, In int
		Limited     bool
		SafeRate    float64 `json:"safe_rate_gbps"`
		Group       map[string]any
		Out, Ports  []portJSON
		LockedOut   []portJSON `json:"locked_out"`
	}
	DegradedLinks []any `json:"degraded_links"`
	Multicast     struct{ Groups, Capacity int }
	Differences   []differenceJSON
	NotCompared   []differenceJSON `json:"not_compared"`

	Missing, Uncertain []struct{ Host, Reason string }
}

type differenceJSON struct {
	PKey, Kind string
	GUIDs      []string
}

type portJSON struct {
	Node, GUID, Reason, Link, Peer string
	Port                           int
	Rate                           float64 `json:"rate_gbps"`
	PeerPort                       int     `json:"peer_port"`
}

func (r result) fabricJSON() (report fabricJSON) {
	r.Helper()
	if err := json.Unmarshal([]byte(r.stdout), &report); err != nil {
		r.Fatalf("%v in:\n%s%s", err, r.stdout, r.stderr)
	}
	return report
}

// startFabric starts a fabric for commands that run in this process.
func startFabric(t *testing.T, spec lab.Spec) *lab.Fabric {
	f := lab.Start(t, spec)
	t.Setenv("IBSIM_SOCKNAME", f.Socket)
	return f
}
