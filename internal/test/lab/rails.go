package lab

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"ipoib-agent/sa"
)

// Rails describes a cluster whose hosts have one adapter for each rail. The hosts are gpu001, gpu002 and so on, and
// their adapters are mlx5_0, mlx5_1 and so on. Hosts with consecutive numbers form a rack. The adapters of one rail in
// a rack are cabled to the same leaf switch, and each leaf to every spine.
type Rails struct {
	Hosts        int
	Rails        int
	RailsPerLeaf int // by default 1
	HostsPerRack int // by default 32
	Spines       int // by default 2

	// Servers are more hosts, such as "oss01", each with the one adapter mlx5_0. They
	// share a leaf with the nodes "sm" and "standby".
	Servers []string
}

// A Cluster lists the adapters and cables that Rails.Build has laid out. A test may change them before it calls Net.
type Cluster struct {
	Adapters []*Adapter
	Trunks   []Trunk

	byNode map[string]*Adapter
}

// An Adapter has one port, which is cabled to a leaf.
type Adapter struct {
	Node        string // its name in the simulator, for Dial, Agent and Unplug: "gpu001-0"
	Host        string
	Name        string  // the device's name on its host, such as "mlx5_0"
	Description string  // the node description, such as "gpu001 mlx5_0"
	NodeGUID    sa.GUID // the node's GUID, by which a node name map lists the adapter
	Link        string  // the link's width and speed, such as "4xHDR"; empty for no cable
	Leaf        string  // the leaf switch's name, such as "leaf1-0" for rail 0 of rack 1
	LeafPort    int
}

// GUID returns the GUID of the adapter's port.
func (a *Adapter) GUID() sa.GUID { return a.NodeGUID + 1 }

// A Trunk is a cable between two switches. Spines are "spine1", "spine2" and so on.
type Trunk struct {
	A, B         string
	APort, BPort int
	Link         string // the link's width and speed, such as "4xHDR"; empty for no cable
}

// ServiceLeaf is the switch of the subnet managers and the servers.
const ServiceLeaf = "leaf0"

const railLink = "4xHDR"

// Build returns a Cluster with the adapters, switches and cables that r describes.
func (r Rails) Build() *Cluster {
	railsPerLeaf := cmp.Or(r.RailsPerLeaf, 1)
	hostsPerRack := cmp.Or(r.HostsPerRack, 32)
	c := &Cluster{byNode: map[string]*Adapter{}}
	var leaves []string
	used := map[string]int{} // how many ports of each switch have a cable
	add := func(node, host string, rail int, leaf string) {
		if used[leaf] == 0 {
			leaves = append(leaves, leaf)
		}
		used[leaf]++
		a := &Adapter{Node: node, Host: host, Name: fmt.Sprint("mlx5_", rail), Link: railLink, Leaf: leaf}
		a.Description = host + " " + a.Name
		a.LeafPort = used[leaf]
		a.NodeGUID = 0x0002c90300000000 + sa.GUID(len(c.Adapters)+1)<<8
		c.Adapters = append(c.Adapters, a)
		c.byNode[node] = a
	}
	add("sm", "sm", 0, ServiceLeaf)
	add("standby", "standby", 0, ServiceLeaf)
	for _, server := range r.Servers {
		add(server+"-0", server, 0, ServiceLeaf)
	}
	for n := range r.Hosts {
		host := GPU(n + 1)
		for rail := range r.Rails {
			leaf := fmt.Sprintf("leaf%d-%d", n/hostsPerRack+1, rail/railsPerLeaf)
			add(fmt.Sprint(host, "-", rail), host, rail, leaf)
		}
	}
	c.addSpines(leaves, cmp.Or(r.Spines, 2), used)
	return c
}

// addSpines cables each leaf to every spine of one row of spines. When a row has no free ports left, it starts
// another row, and cables each new spine to the spine at the same position in the previous row.
func (c *Cluster) addSpines(leaves []string, spines int, used map[string]int) {
	connect := func(a, b string) {
		used[a]++
		used[b]++
		c.Trunks = append(c.Trunks, Trunk{A: a, B: b, APort: used[a], BPort: used[b], Link: railLink})
	}
	for i, leaf := range leaves {
		for n := 1; n <= spines; n++ {
			number := i/perSpine*spines + n
			if i > 0 && i%perSpine == 0 {
				connect(spineName(number-spines), spineName(number))
			}
			connect(leaf, spineName(number))
		}
	}
}

// GPU returns the name of a numbered host in a cluster built from Rails: "gpu001" for the first, which has number 1.
func GPU(number int) string { return fmt.Sprintf("gpu%03d", number) }

// Adapter returns a host's adapter on a rail, counted from 0, or nil if there is none. For the hosts "sm" and
// "standby", which have one adapter each, rail is ignored.
func (c *Cluster) Adapter(host string, rail int) *Adapter {
	return cmp.Or(c.byNode[fmt.Sprint(host, "-", rail)], c.byNode[host])
}

// AdaptersOf returns all adapters of some hosts.
func (c *Cluster) AdaptersOf(hosts ...string) []*Adapter {
	var adapters []*Adapter
	for _, host := range hosts {
		if manager := c.byNode[host]; manager != nil {
			adapters = append(adapters, manager)
			continue
		}
		for rail := 0; c.Adapter(host, rail) != nil; rail++ {
			adapters = append(adapters, c.Adapter(host, rail))
		}
	}
	return adapters
}

// Cross swaps the cables of two adapters.
func Cross(a, b *Adapter) {
	a.Leaf, b.Leaf = b.Leaf, a.Leaf
	a.LeafPort, b.LeafPort = b.LeafPort, a.LeafPort
}

// RemoveSwitch takes away every cable of a switch, as if it had no power.
func (c *Cluster) RemoveSwitch(name string) {
	for _, a := range c.Adapters {
		if a.Leaf == name {
			a.Link = ""
		}
	}
	for i, t := range c.Trunks {
		if t.A == name || t.B == name {
			c.Trunks[i].Link = ""
		}
	}
}

// Net returns the cluster as an ibsim net file, for Spec.Net. A switch keeps its GUID even if cables or other switches
// have been removed.
func (c *Cluster) Net() string {
	ports := map[string]int{}
	cables := map[string]string{}
	plug := func(name string, port int, peer string, peerPort int, link string) {
		ports[name] = max(ports[name], port)
		if link != "" {
			cables[name] += fmt.Sprintf(cable, port, peer, peerPort, link)
		}
	}
	var adapters strings.Builder
	for _, a := range c.Adapters {
		plug(a.Leaf, a.LeafPort, a.Node, 1, a.Link)
		if a.Link != "" {
			fmt.Fprintf(&adapters, "\ncaguid=%v\nHca 1 %q # \"%s\"\n", a.NodeGUID, a.Node, a.Description)
			fmt.Fprintf(&adapters, cable, 1, a.Leaf, a.LeafPort, a.Link)
		}
	}
	for _, t := range c.Trunks {
		plug(t.A, t.APort, t.B, t.BPort, t.Link)
		plug(t.B, t.BPort, t.A, t.APort, t.Link)
	}
	var switches strings.Builder
	for i, name := range slices.Sorted(maps.Keys(ports)) {
		if cables[name] != "" {
			guid := 0x0002c90200000000 + sa.GUID(i+1)<<8
			fmt.Fprintf(&switches, "\nswitchguid=%v\nSwitch %d %q\n%s", guid, ports[name], name, cables[name])
		}
	}
	return switches.String() + adapters.String()
}

// Members returns the port GUIDs of the adapters as the member list of a rule in partitions.conf, one to a line. The
// membership is "full" or "limited".
func Members(adapters []*Adapter, membership string) string {
	members := make([]string, len(adapters))
	for i, a := range adapters {
		members[i] = fmt.Sprintf("%v=%s", a.GUID(), membership)
	}
	return strings.Join(members, ",\n  ")
}

// Join puts the adapters' ports into a partition's broadcast group, by sending the joins on their behalf from the node
// "sm". It returns the adapters whose join failed, whether the SA refused it or did not answer.
func (f *Fabric) Join(pkey sa.PKey, adapters ...*Adapter) (refused []*Adapter) {
	f.tb.Helper()
	c := f.Dial("sm")
	defer c.Close()
	c.Call.Timeout = time.Minute // a join makes the SM route the group again
	failures := make([]error, len(adapters))
	var joins sync.WaitGroup
	for i, a := range adapters {
		joins.Go(func() {
			_, failures[i] = c.Set(f.tb.Context(), c.Call, c.JoinRecord(a.GUID(), pkey), JoinMask)
		})
	}
	joins.Wait()
	for i, err := range failures {
		if err != nil {
			refused = append(refused, adapters[i])
		}
	}
	return refused
}
