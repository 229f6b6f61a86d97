package changes

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

const (
	leaves, hostsPerLeaf = 3, 4 // beside leaf0, which has the managers and the eye
	portsPerLeaf         = 16   // of which the last two lead to the spines

	eyeGUID sa.GUID = 102<<32 + 1 // the port that looks
)

// A world is a real OpenSM's fabric, and what the test has done to it. Each of
// its steps returns the outlines of the changes that it made, or nil if it cannot be taken now.
type world struct {
	*testing.T
	*lab.Fabric
	*rand.Rand
	master, standby *lab.SM

	hosts     []*host
	deadLeaf  [leaves + 1]bool
	cutUplink int  // the leaf that has lost its cable to spine0, or 0
	fast      bool // the default group has 40 Gb/s, too much for one lane
}

type host struct {
	name             string
	guid             sa.GUID
	leaf, port       int
	unplugged, slow  bool
	moved            bool
	storage          string // "full", "limited" or ""
	inDefault, inSto bool
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{T: t, Rand: rand.New(rand.NewPCG(seed, 0)), fast: true}
	for i := range leaves * hostsPerLeaf {
		w.hosts = append(w.hosts, &host{
			name: fmt.Sprintf("n%02d", i), guid: sa.GUID(i+1)<<32 + 1, leaf: 1 + i/hostsPerLeaf, port: 1 + i%hostsPerLeaf,
			storage: []string{"full", "limited", ""}[i%3],
		})
	}
	w.Fabric = lab.Start(t, lab.Spec{Net: w.net(), Partitions: w.partitions(), Options: lab.QuickFailover + "force_link_width 0"})
	w.master = w.SM
	w.rejoin()
	return w
}

func (w *world) net() string {
	nodes, order := map[string]string{}, []string{}
	declare := func(name, header string) { nodes[name], order = header+"\n", append(order, name) }
	link := func(a string, aPort int, b string, bPort int) {
		const cable = "[%d]\t%q[%d]\t# lid 0 lmc 0 \"peer\" lid 0 4xQDR\n"
		nodes[a] += fmt.Sprintf(cable, aPort, b, bPort)
		nodes[b] += fmt.Sprintf(cable, bPort, a, aPort)
	}
	declare("spine0", `Switch 8 "spine0"`)
	declare("spine1", `Switch 8 "spine1"`)
	for n := range leaves + 1 {
		declare(leafName(n), fmt.Sprintf("Switch %d %q", portsPerLeaf, leafName(n)))
		link(leafName(n), portsPerLeaf-1, "spine0", n+1)
		link(leafName(n), portsPerLeaf, "spine1", n+1)
	}
	for i, name := range []string{"sm", "standby", "eye"} {
		declare(name, fmt.Sprintf("caguid=%v\nHca 1 %q", sa.GUID(100+i)<<32, name))
		link(name, 1, "leaf0", i+1)
	}
	for _, h := range w.hosts {
		declare(h.name, fmt.Sprintf("caguid=%v\nHca 1 %q", h.guid-1, h.name))
		link(h.name, 1, leafName(h.leaf), h.port)
	}
	var net strings.Builder
	for _, name := range order {
		net.WriteString(nodes[name] + "\n")
	}
	return net.String()
}

func leafName(n int) string { return fmt.Sprint("leaf", n) }

func (w *world) partitions() string {
	conf := fmt.Sprintf("Default=0x7fff,ipoib,rate=%d : ALL=full;\nstorage=0x10,ipoib : %v=full", map[bool]int{true: 7, false: 3}[w.fast], eyeGUID)
	for _, h := range w.hosts {
		if h.storage != "" {
			conf += fmt.Sprintf(",\n%v=%s", h.guid, h.storage)
		}
	}
	return conf + ";"
}

func (w *world) present(h *host) bool { return !h.unplugged && !w.deadLeaf[h.leaf] }

// those returns the hosts on the fabric that meet a condition.
func (w *world) those(meet func(*host) bool) []*host {
	return slices.DeleteFunc(slices.Clone(w.hosts), func(h *host) bool { return !w.present(h) || !meet(h) })
}

func anyHost(*host) bool { return true }

func (h *host) isJoined() bool { return h.inDefault || h.inSto && h.storage != "" }

func (h *host) dropOut() { h.inDefault, h.inSto = false, false }

func (w *world) pick(hosts []*host) *host { return hosts[w.IntN(len(hosts))] }

func made(kind Kind, worse bool, hosts ...*host) string {
	c := Change{Kind: kind, Worse: worse}
	for _, h := range hosts {
		c.Hosts = append(c.Hosts, h.name)
	}
	return outline(c)
}

func (w *world) join(h *host, pkey sa.PKey) bool {
	c := w.Dial("eye")
	defer c.Close()
	_, err := c.Set(w.Context(), c.Call, c.JoinRecord(h.guid, pkey), lab.JoinMask)
	return err == nil
}

func (w *world) rejoin() (changes []string) {
	alike := map[[2]bool][]*host{}
	for _, h := range w.those(anyHost) {
		groups := [2]bool{!h.inDefault && w.join(h, sa.DefaultPKey), !h.inSto && h.storage != "" && w.join(h, storage)}
		h.inDefault, h.inSto = h.inDefault || groups[0], h.inSto || groups[1]
		alike[groups] = append(alike[groups], h)
	}
	delete(alike, [2]bool{})
	for hosts := range maps.Values(alike) {
		changes = append(changes, made(JoinedGroup, false, hosts...))
	}
	return changes
}

func (w *world) leave() []string {
	// Only the port that joined may leave.
	h := w.pick(w.those(anyHost))
	if !h.inDefault {
		return nil
	}
	w.Leave(h.name, sa.DefaultPKey)
	h.inDefault = false
	return []string{made(LeftGroup, true, h)}
}

func (w *world) pullOrPlug() []string {
	h := w.pick(w.hosts)
	if w.deadLeaf[h.leaf] {
		return nil
	}
	if h.unplugged = !h.unplugged; !h.unplugged {
		w.Replug(h.name)
		return []string{made(PortNew, false, h)}
	}
	w.pull(h)
	return []string{made(PortGone, true, h)}
}

func (w *world) pull(h *host) {
	w.Unplug(h.name)
	w.master.Sweep()
	h.dropOut()
}

func (w *world) killOrReviveLeaf() []string {
	n := 1 + w.IntN(leaves)
	onLeaf := func(h *host) bool { return h.leaf == n }
	if n == w.cutUplink || !w.deadLeaf[n] && len(w.those(onLeaf)) == len(w.those(anyHost)) {
		return nil
	}
	hosts, command := w.those(onLeaf), "Unlink"
	if w.deadLeaf[n] = !w.deadLeaf[n]; !w.deadLeaf[n] {
		hosts, command = w.those(onLeaf), "ReLink"
	}
	w.Console(fmt.Sprintf("%s %q[%d]", command, leafName(n), portsPerLeaf-1))
	w.Console(fmt.Sprintf("%s %q[%d]", command, leafName(n), portsPerLeaf))
	for _, h := range hosts {
		h.dropOut()
	}
	if w.deadLeaf[n] {
		return []string{made(SwitchGone, true, hosts...)}
	}
	return []string{made(PortNew, false, hosts...)}
}

func (w *world) cutOrMendUplink() []string {
	if n := w.cutUplink; n != 0 {
		w.Console(fmt.Sprintf("ReLink %q[%d]", leafName(n), portsPerLeaf-1))
		w.cutUplink = 0
		return []string{made(LinkChanged, false)}
	}
	w.cutUplink = w.pick(w.those(anyHost)).leaf
	w.Console(fmt.Sprintf("Unlink %q[%d]", leafName(w.cutUplink), portsPerLeaf-1))
	return []string{made(LinkChanged, true)}
}

func (w *world) move() []string {
	h, leaf, port := w.pick(w.those(anyHost)), w.pick(w.those(anyHost)).leaf, 1+w.IntN(portsPerLeaf-2)
	if h.slow || slices.ContainsFunc(w.hosts, func(other *host) bool { return other.leaf == leaf && other.port == port }) {
		return nil
	}
	wasJoined := h.isJoined()
	w.pull(h)
	h.leaf, h.port, h.moved = leaf, port, true
	w.Console(fmt.Sprintf("Link %q[1] %q[%d]", h.name, leafName(leaf), port))
	return []string{made(PortMoved, wasJoined, h)}
}

func (w *world) retrain() []string {
	h := w.pick(w.those(anyHost))
	if h.moved { // ibsim gives a new cable four lanes, and dies if the port wants one
		return nil
	}
	wasJoined := h.isJoined()
	h.slow = !h.slow
	w.EnableLanes(h.name, map[bool]int{true: 1, false: 4}[h.slow])
	w.pull(h)
	w.Replug(h.name)
	return []string{made(LinkChanged, h.slow || wasJoined, h)}
}

func (w *world) changeMembership() []string {
	h, now := w.pick(w.those(anyHost)), []string{"full", "limited", ""}[w.IntN(3)]
	was := h.storage
	if was == now {
		return nil
	}
	h.storage = now
	w.SetPartitions(w.partitions())
	if was == "" {
		w.master.Sweep()
		h.inSto = w.join(h, storage)
	}
	return []string{made(MembershipChanged, was != "", h)}
}

// newMaster empties the groups, and returns the change with the hosts that were in one.
func (w *world) newMaster(sm *lab.SM) string {
	change := made(SMChanged, true, w.those((*host).isJoined)...)
	for _, h := range w.hosts {
		h.dropOut()
	}
	w.master = sm
	return change
}

func (w *world) restart() []string {
	if w.standby != nil {
		return nil
	}
	w.RestartSM()
	return []string{w.newMaster(w.SM)}
}

func (w *world) changeRate() []string {
	if w.standby != nil {
		return nil
	}
	w.fast = !w.fast
	w.StopSM()
	w.SetPartitions(w.partitions())
	w.StartSM()
	refused := w.those(func(h *host) bool { return w.fast && h.slow && h.inDefault })
	for _, h := range refused {
		h.inDefault = false
	}
	return []string{made(GroupChanged, !w.fast || len(refused) > 0, refused...), w.newMaster(w.SM)}
}

func (w *world) startOrStopStandby() []string {
	switch w.standby {
	case w.master:
		return nil
	case nil:
		w.standby = w.StartStandby()
		return []string{made(SMChanged, false)}
	}
	w.StopStandby(w.standby)
	w.standby = nil
	return []string{made(SMChanged, true)}
}

func (w *world) failOverOrBack() []string {
	switch w.standby {
	case nil:
		return nil
	case w.master:
		w.standby.Stop()
		w.standby = nil
		w.StartSM()
		return []string{w.newMaster(w.SM)}
	}
	w.FailOver(w.standby)
	return []string{w.newMaster(w.standby)}
}
