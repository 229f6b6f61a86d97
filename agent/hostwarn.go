package agent

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/host"
	"ipoib-agent/internal/host/verdict"
	"ipoib-agent/mcast"
)

// The find functions in this file compare all of the host's ports and interfaces with the configuration. Each returns
// the zero Finding, or nil, if all is well.

// mostGroups is how many groups the [[group]] tables may ask for, on all ports together.
// That is 16 groups on each of 1,024 virtual functions.
const mostGroups = 16384

// findTooManyGroups returns a Problem if the [[group]] tables ask for more than mostGroups groups on this host's ports.
// Handling so many would take minutes, and gigabytes of memory.
func (s *scan) findTooManyGroups() *mcast.Problem {
	count := 0
	for n := range s.config.Groups {
		g := &s.config.Groups[n]
		for _, id := range s.Ports {
			if !g.Optional && g.Claims(id) {
				count++
			}
		}
		if count > mostGroups {
			return &mcast.Problem{
				Reason: mcast.TooManyGroups,
				Message: fmt.Sprintf("on the host's %s ports, the [[group]] tables ask for "+
					"more than the limit of %s groups", text.Thousands(len(s.Ports)), text.Thousands(mostGroups)),
				Hint: "give each [[group]] its `device`, or mark it with `optional = true`",
			}
		}
	}
	return nil
}

// hasContainer reports whether the configuration has a [[group]] that is not optional and applies to some of the host's
// ports, none of which has an interface with its P_Key. The agent assumes that such a group is for an interface in a
// container, which it cannot see.
func (s *scan) hasContainer() bool {
	for n := range s.config.Groups {
		g := &s.config.Groups[n]
		isIts := func(i Interface) bool { return i.PKey == g.PKey && s.watchesInterface(i) && g.Claims(i.Port) }
		if !g.Optional && slices.ContainsFunc(s.Ports, g.Claims) && !slices.ContainsFunc(s.Interfaces, isIts) {
			return true
		}
	}
	return false
}

func (s *scan) findNoIPoIB() finding.Finding {
	watched := slices.DeleteFunc(slices.Clone(s.Interfaces), func(i Interface) bool { return !s.watchesInterface(i) })
	if slices.ContainsFunc(watched, inUse) || s.hasContainer() {
		return finding.Finding{}
	}
	if len(watched) == 0 {
		return mcast.NoIPoIB.Warning(
			"the host has an Active InfiniBand port, but no IPoIB interface",
			"load the driver with `modprobe ib_ipoib`; for an interface that lives in a container, "+
				"add a [[group]] with its pkey. "+mcast.NoIPoIB.IfOnlyRDMA())
	}
	first := watched[0].Name
	hint := "bring one up: for example, " + finding.Raise(first)
	// If a bond has refused an interface as a member, the kernel leaves that interface down. A hint to bring the
	// interface up would not help then, so look for a bond that has an address but no members.
	emptyWithAddress := func(b host.Bond) bool { return len(b.Members) == 0 && len(b.Addresses) > 0 }
	if slices.ContainsFunc(s.Network.Bonds, emptyWithAddress) {
		hint = verdict.AddressHint(&s.Inventory, first) + ". If that bond is not for IPoIB, " + hint
	}
	return mcast.NoIPoIB.Warning(
		"the host has an Active InfiniBand port, but every IPoIB interface is administratively down",
		hint+". "+mcast.NoIPoIB.IfOnlyRDMA())
}

func (s *scan) needsAddress(i Interface) bool {
	return s.watchesInterface(i) && !s.config.PolicyOf(i.Port, i.PKey).Ignored.Has(mcast.NoAddress)
}

func (s *scan) findNoAddress() finding.Finding {
	warning := verdict.NoAddress(&s.Inventory, s.needsAddress)
	if warning.Code == "" || s.hasContainer() {
		return finding.Finding{}
	}
	return warning
}

// findUnmatchedGroups returns one warning that lists the [[group]] tables whose device and port match no watched port,
// and which therefore have no effect. Optional tables are left out.
func (s *scan) findUnmatchedGroups() finding.Finding {
	if s.Problem != nil {
		return finding.Finding{}
	}
	var unmatched []string
	hint := "`device` takes an adapter's name, as `ibstat -l` lists them. " +
		"For a file that many hosts share, add `optional = true`"
	for _, g := range s.config.Groups {
		if g.Optional || g.Policy.Ignored.Has(mcast.UnmatchedGroup) || slices.ContainsFunc(s.Ports, g.Claims) {
			continue
		}
		place := cmp.Or(g.Device, "any device")
		if g.Port != 0 {
			place += fmt.Sprint(" port ", g.Port)
		}
		unmatched = append(unmatched, fmt.Sprintf("pkey %s on %s", g.PKey, place))
		if adapter := s.adapterOf(g.Device); adapter != "" {
			hint = fmt.Sprintf("%s is an interface; its adapter is `device = %q`", g.Device, adapter)
		}
	}
	if unmatched == nil {
		return finding.Finding{}
	}
	return mcast.UnmatchedGroup.Warning(
		"a [[group]] matches no watched port, and so has no effect: "+text.List(unmatched, 6), hint)
}

// adapterOf returns the device of the interface with that name, or "".
func (s *scan) adapterOf(name string) string {
	for n := range s.Interfaces {
		if i := &s.Interfaces[n]; strings.EqualFold(i.Name, name) {
			return i.Port.Device
		}
	}
	return ""
}

// findUnknownHolds warns if an interface is down, and the file that lists the interfaces that the agent has taken down
// cannot be read. The agent must not then assume that the administrator took that interface down.
func (s *scan) findUnknownHolds() finding.Finding {
	n := slices.IndexFunc(s.Interfaces, func(i Interface) bool { return !inUse(i) && s.watchesInterface(i) })
	if s.holdsErr == nil || n < 0 {
		return finding.Finding{}
	}
	message := fmt.Sprintf("%s is down, and whether enforce holds it is not known: %v", s.Interfaces[n].Name, s.holdsErr)
	return mcast.EnforceFailed.Warning(message, "")
}
