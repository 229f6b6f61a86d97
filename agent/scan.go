package agent

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"ipoib-agent/config"
	"ipoib-agent/internal/hold"
	"ipoib-agent/internal/host"
	"ipoib-agent/internal/text"
	"ipoib-agent/mcast"
)

// A scan is one reading of the host's ports and interfaces, for every worker. It is not changed once shared.
type scan struct {
	Inventory
	config   *config.Config
	inForce  context.Context // ends when config is replaced
	held     []hold.Link
	holdsErr error
	named    []string // the interfaces that check was asked about

	noIPoIB  mcast.Warning   // for every Active port; zero if the host uses IPoIB
	warnings []mcast.Warning // about the configuration on this host
}

func (a *Agent) scanHost() *scan {
	settings := a.settings.Load()
	s := &scan{config: settings.config, inForce: settings.inForce}
	read := func() {
		if s.config.SkipVirtualFunctions {
			s.Inventory = host.ScanPhysical(a.host.Scan, s.config.Watches)
		} else {
			s.Inventory = a.host.Scan(s.config.Watches)
		}
	}
	if a.holds == nil {
		read()
	} else {
		s.held, s.holdsErr = a.holds.During(read)
	}
	for n, i := range s.Interfaces {
		s.Interfaces[n].Held = !i.Up && s.onRecord(i)
	}
	s.Ports = slices.DeleteFunc(s.Ports, func(id mcast.PortID) bool { return !s.watches(id) })
	if len(s.Ports) == 0 && s.Problem == nil {
		s.Problem = &mcast.Problem{
			Reason:  mcast.NoDevice,
			Message: "the configuration leaves out every RDMA port of this host",
			Hint:    "correct `devices` or `virtual_functions`",
		}
	}
	s.noIPoIB, s.warnings = s.findNoIPoIB(), append(s.findUnmatchedGroups(), s.findUnknownHolds()...)
	return s
}

func (s *scan) watches(id mcast.PortID) bool {
	return s.config.WatchesPort(id) && (!s.config.SkipVirtualFunctions || !s.Virtual[id.Device])
}

// current reports whether the scan's configuration is still in force.
func (s *scan) current() bool { return s.inForce.Err() == nil }

// onRecord reports whether the agent took an interface down, even if it is up again.
func (s *scan) onRecord(i Interface) bool {
	return slices.ContainsFunc(s.held, func(l hold.Link) bool { return l.Is(i.Index, i.GUID) })
}

func (s *scan) findNoIPoIB() mcast.Warning {
	watched := slices.DeleteFunc(slices.Clone(s.Interfaces), func(i Interface) bool { return i.Port != mcast.PortID{} && !s.watches(i.Port) })
	// Such a [[group]] stands for an interface in a container.
	standsAlone := func(g config.Group) bool {
		return !g.Optional && slices.ContainsFunc(s.Ports, g.Claims) &&
			!slices.ContainsFunc(watched, func(i Interface) bool { return i.PKey == g.PKey })
	}
	const ifMeant = "If the host uses only RDMA, set `ignore_warnings = [\"no_ipoib\"]`"
	switch {
	case slices.ContainsFunc(watched, inUse), slices.ContainsFunc(s.config.Groups, standsAlone):
		return mcast.Warning{}
	case len(watched) == 0:
		return mcast.Warning{
			Code:    mcast.NoIPoIB,
			Message: "the host has an Active InfiniBand port, but no IPoIB interface",
			Hint:    "load the driver with `modprobe ib_ipoib`; for an interface that lives in a container, add a [[group]] with its pkey. " + ifMeant,
		}
	default:
		return mcast.Warning{
			Code:    mcast.NoIPoIB,
			Message: "the host has an Active InfiniBand port, but every IPoIB interface is administratively down",
			Hint:    fmt.Sprintf("bring one up, for example with `ip link set %s up`. %s", watched[0].Name, ifMeant),
		}
	}
}

// findUnknownHolds keeps an interface that enforce may hold from passing as one
// that the administrator took down.
func (s *scan) findUnknownHolds() []mcast.Warning {
	n := slices.IndexFunc(s.Interfaces, func(i Interface) bool { return !inUse(i) && s.watches(i.Port) })
	if s.holdsErr == nil || n < 0 || s.config.Policy.Ignored.Has(mcast.EnforceFailed) {
		return nil
	}
	return []mcast.Warning{{
		Code:    mcast.EnforceFailed,
		Message: fmt.Sprintf("%s is down, and whether enforce holds it is not known: %v", s.Interfaces[n].Name, s.holdsErr),
	}}
}

// findUnmatchedGroups warns of each [[group]] that has no effect on this host.
func (s *scan) findUnmatchedGroups() []mcast.Warning {
	var unmatched []string
	hint := "`device` takes an adapter's name, as `ibstat -l` lists them. For a file that many hosts share, add `optional = true`"
	for _, g := range s.config.Groups {
		if s.Problem != nil || g.Optional || g.Policy.Ignored.Has(mcast.UnmatchedGroup) || slices.ContainsFunc(s.Ports, g.Claims) {
			continue
		}
		place := cmp.Or(g.Device, "any device")
		if g.Port != 0 {
			place += fmt.Sprint(" port ", g.Port)
		}
		unmatched = append(unmatched, fmt.Sprintf("pkey %s on %s", g.PKey, place))
		if n := slices.IndexFunc(s.Interfaces, func(i Interface) bool { return strings.EqualFold(i.Name, g.Device) }); n >= 0 && s.Interfaces[n].Port.Device != "" {
			hint = fmt.Sprintf("%s is an interface; its adapter is `device = %q`", g.Device, s.Interfaces[n].Port.Device)
		}
	}
	if unmatched == nil {
		return nil
	}
	message := "a [[group]] matches no watched port, and so has no effect: " + text.List(unmatched, 6)
	return []mcast.Warning{{Code: mcast.UnmatchedGroup, Message: message, Hint: hint}}
}
