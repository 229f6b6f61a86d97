package agent

import (
	"cmp"
	"slices"
	"time"

	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A group is a partition's broadcast group on one port. A port that needs no group gets a placeholder with P_Key 0,
// so that its report can still say why it has none.
type group struct {
	pkey       sa.PKey
	policy     mcast.Policy
	interfaces []Interface // the interfaces that use the group; the decision is made for the first one

	answer  mcast.Answer
	askedAt time.Time // the start of the round of SA requests that brought answer
	version int       // rises at each call of forget, so that answers to earlier requests are dropped

	// If the group is absent, the hosts that would create it with its former values get the first chance to do so.
	// createAt is the time from which this host may create the group with other values than it had.
	createAt time.Time
	// putOff is true if the group must be created, but this host waits until createAt to give other hosts the first
	// chance.
	putOff bool
	// overdue is true if the group was absent, and the SA was last asked more than one interval after createAt. Other
	// hosts have then had their time. If this port cannot create the group with its old rate or MTU, it may now use the
	// configured ones.
	overdue bool

	history     history
	enforcement enforcement
}

// forget drops the SA's last answer about the group and any answer that is on its way, and resets the wait before this
// host creates an absent group. The values in the state file are kept.
func (g *group) forget() {
	g.answer = mcast.Answer{}
	g.createAt = time.Time{}
	g.putOff = false
	g.overdue = false
	g.version++
}

// reloaded is called after a reload of the configuration. It resets the count of times that another program brought up
// an interface that the agent had taken down, and ends the warnings about earlier changes of the group.
func (g *group) reloaded() {
	g.enforcement.raised = 0
	g.history.Past = mcast.Past{}
}

// lead returns the one interface, of those that share the group, whose state and name are used in the decision about
// the group. It returns the zero Interface if the group has none.
func (g *group) lead() Interface {
	if len(g.interfaces) == 0 {
		return Interface{}
	}
	return g.interfaces[0]
}

// setInterfaces stores the interfaces that share the group, sorted so that the one that represents the group (see lead)
// is first. It reports whether that first interface is another one or differs in any field, and whether the change puts
// the port's membership in doubt, so that the SA must be asked again.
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
		// The SA's last answer was about another MGID or port GUID. Or the interface has lost carrier or gone down, so
		// the kernel may have left the group.
		g.forget()
		return true, true
	default:
		return true, !g.answer.Member || !is.HasCarrier()
	}
}

// priority ranks the interfaces that share one group, and the decision about the group is made for the one with the
// highest number. First comes an interface that was named on the command line of `check`, then one that the agent has
// taken down, then one that is up without carrier. One that the administrator has left down comes last.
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

// inUse reports whether an interface is meant to be used: it is up, or the agent itself has taken it down, or its state
// cannot be read. So it is false only for an interface that the administrator has left or taken down.
func inUse(i Interface) bool { return i.Up || i.Held || i.Unreadable != "" }
