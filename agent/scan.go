package agent

import (
	"context"
	"slices"
	"time"

	"ipoib-agent/config"
	"ipoib-agent/internal/host"
	"ipoib-agent/internal/host/hold"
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

	at          time.Time
	recent      host.Recent     // what the kernel has counted since earlier scans
	noIPoIB     mcast.Warning   // for every Active port; zero if the host uses IPoIB
	unaddressed []string        // the interfaces and bonds with carrier and no address, if that is no warning
	warnings    []mcast.Warning // those that are about no one group
}

// scanHost reads the host, and compares its counters with those of earlier scans.
func (a *Agent) scanHost(earlier *host.History) *scan {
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
	all := slices.Concat(s.Ports, s.Unwatched)
	s.Ports = slices.DeleteFunc(s.Ports, func(id mcast.PortID) bool { return !s.watches(id) })
	if len(s.Ports) == 0 && s.Problem == nil {
		s.Problem = &mcast.Problem{
			Reason:  mcast.NoDevice,
			Message: "the configuration leaves out every RDMA port of this host",
			Hint:    "correct `devices` or `virtual_functions`",
		}
	}
	s.at = time.Now()
	s.recent, s.noIPoIB = earlier.See(&s.Inventory, s.at), s.findNoIPoIB()
	noAddress := s.findNoAddress()
	if noAddress.Code == "" {
		s.unaddressed = host.WithoutAddress(&s.Inventory, s.needsAddress)
	}
	for _, w := range []mcast.Warning{noAddress, s.recent.Neighbours, s.findUnmatchedDevices(a.host, all), s.findUnmatchedGroups(), s.findUnknownHolds()} {
		if w.Code != "" && !s.config.Policy.Ignored.Has(w.Code) {
			s.warnings = append(s.warnings, w)
		}
	}
	return s
}

func (s *scan) watches(id mcast.PortID) bool {
	return s.config.WatchesPort(id) && (!s.config.SkipVirtualFunctions || !s.Virtual[id.Device])
}

// watchesInterface is also true of an interface whose port is not known.
func (s *scan) watchesInterface(i Interface) bool {
	return i.Port == mcast.PortID{} || s.watches(i.Port)
}

// needs reports whether the host shows that an interface's port is no spare one.
func (s *scan) needs(i Interface) bool {
	return len(s.Ports) == 1 || len(s.Network.Links[i.Name].Addresses) > 0 || s.Network.BondOf(i.Name) != nil
}

// current reports whether the scan's configuration is still in force.
func (s *scan) current() bool { return s.inForce.Err() == nil }

// onRecord reports whether the agent took an interface down, even if it is up again.
func (s *scan) onRecord(i Interface) bool {
	return slices.ContainsFunc(s.held, func(l hold.Link) bool { return l.Is(i.Index, i.GUID) })
}
