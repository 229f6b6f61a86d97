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
	interfaces []Interface // the lead comes first

	answer  mcast.Answer
	askedAt time.Time // when the pass began that brought the answer
	version int       // an answer to a question of an older version is dropped

	// While the SA says that the group is absent, hosts that can bring it back as it
	// was have a head start.
	createAt time.Time // when the head start ends
	putOff   bool      // a create is waiting for it
	overdue  bool      // the answer was asked for at least one interval after createAt

	past        past
	enforcement enforcement
}

// forget drops the answer, and any that is on its way.
func (g *group) forget() {
	g.answer, g.createAt, g.putOff, g.overdue = mcast.Answer{}, time.Time{}, false, false
	g.version++
}

// reloaded ends what lasts "until the next reload".
func (g *group) reloaded() { g.enforcement.raised, g.past.Past = 0, mcast.Past{} }

// lead returns the interface by which the group is judged and named.
func (g *group) lead() Interface {
	if len(g.interfaces) == 0 {
		return Interface{}
	}
	return g.interfaces[0]
}

// setInterfaces reports whether the lead has changed, and whether the SA must
// therefore be asked again.
func (g *group) setInterfaces(interfaces []Interface, named []string) (changed, doubted bool) {
	slices.SortStableFunc(interfaces, func(a, b Interface) int {
		return cmp.Or(cmp.Compare(priority(b, named), priority(a, named)), cmp.Compare(a.Index, b.Index))
	})
	was := g.lead()
	g.interfaces = interfaces
	switch is := g.lead(); {
	case is == was:
		return false, false
	case is.MGID != was.MGID, is.GUID != was.GUID, hasCarrier(was) && !hasCarrier(is):
		g.forget() // the old answer is about another address, or the kernel has left the group
		return true, true
	default:
		return true, !g.answer.Member || !hasCarrier(is)
	}
}

// priority ranks the interfaces of one group. The one in most trouble leads.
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

func hasCarrier(i Interface) bool { return i.Up && !i.NoCarrier }
