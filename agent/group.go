package agent

import (
	"cmp"
	"slices"
	"time"

	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A group is a partition's broadcast group on one port. A port without groups
// gets one with P_Key 0, which carries the reason.
type group struct {
	pkey       sa.PKey
	policy     mcast.Policy
	interfaces []Interface // the one by which the group is judged comes first

	answer  mcast.Answer
	askedAt time.Time // when the pass began that brought the answer
	version int       // counts the calls of forget, so that an answer that was asked for earlier is dropped

	// If the group is absent, the hosts that would create it with its former values get the first chance to do so.
	// createAt is the time from which this host may create the group with other values than it had.
	createAt time.Time
	putOff   bool // a create is needed, and waits for createAt
	overdue  bool // the answer was asked for at least one interval after createAt

	history     history
	enforcement enforcement
}

// forget drops the SA's last answer about the group, and any answer that is on its way.
func (g *group) forget() {
	g.answer = mcast.Answer{}
	g.createAt = time.Time{}
	g.putOff = false
	g.overdue = false
	g.version++
}

// reloaded ends the warnings and counts that last only until the next reload.
func (g *group) reloaded() {
	g.enforcement.raised = 0
	g.history.Past = mcast.Past{}
}

// lead returns the interface by which the group is judged and named.
func (g *group) lead() Interface {
	if len(g.interfaces) == 0 {
		return Interface{}
	}
	return g.interfaces[0]
}

// setInterfaces gives the group its interfaces. It reports whether the leading one has
// changed, and whether the SA must therefore be asked again.
func (g *group) setInterfaces(interfaces []Interface, named []string) (changed, doubted bool) {
	slices.SortStableFunc(interfaces, func(a, b Interface) int {
		return cmp.Or(cmp.Compare(priority(b, named), priority(a, named)), cmp.Compare(a.Index, b.Index))
	})
	was := g.lead()
	g.interfaces = interfaces
	is := g.lead()
	switch {
	case is == was:
		return false, false
	case is.MGID != was.MGID, is.GUID != was.GUID, was.HasCarrier() && !is.HasCarrier():
		g.forget() // the old answer is about another address, or the kernel has left the group
		return true, true
	default:
		return true, !g.answer.Member || !is.HasCarrier()
	}
}

// priority ranks the interfaces of one group. The group is judged by the interface that
// check was asked about, or else by the one in most trouble.
func priority(i Interface, named []string) int {
	switch {
	case slices.Contains(named, i.Name):
		return 5
	case i.Held:
		return 4
	case i.Up && i.NoCarrier:
		return 3
	case i.Up:
		return 2
	case i.Unreadable != "":
		return 1
	default:
		return 0
	}
}

// inUse is false only for an interface that the administrator has taken down.
func inUse(i Interface) bool { return i.Up || i.Held || i.Unreadable != "" }
