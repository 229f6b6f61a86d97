package agent

import (
	"context"
	"slices"
	"sync"
	"time"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/host/hold"
	"ipoib-agent/internal/host/verdict"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A scan is one reading of the host's ports and interfaces, with the findings about them. The workers of all ports
// share it, so it is not changed once they have it.
type scan struct {
	Inventory
	at       time.Time
	config   *config.Config
	inForce  context.Context // ends when config is replaced
	held     []hold.Link
	holdsErr error
	named    []string // the interfaces that check was asked about
	// tables returns the P_Keys of each watched port, except for virtual functions and NVSwitch bridges. It reads them
	// only once, at the first call.
	tables func() map[mcast.PortID][]sa.PKey
	// unmatchedDevices is the warning about mistyped entries in the configuration's devices list. It is found in
	// readHost and not in judge, since finding it may mean reading ports that are not watched.
	unmatchedDevices finding.Finding

	// The fields below are the conclusions that scan.judge draws from the fields above.
	verdicts    map[string]verdict.Verdict // the findings about each interface, by its name
	recent      verdict.Recent             // what changed since earlier scans, such as lost carrier or addresses
	noIPoIB     finding.Finding            // the warning that the host uses no IPoIB interface; zero if it uses one
	unaddressed []string                   // the interfaces and bonds that get a note for having no address
	warnings    []finding.Finding          // the warnings about the host as a whole, not about one group
}

// readHost lists the host's ports and interfaces. The scan that it returns has no findings until scan.judge is called.
func (a *Agent) readHost() *scan {
	settings := a.settings.Load()
	s := &scan{config: settings.config, inForce: settings.inForce}
	watches := func(device string) bool {
		return s.config.Watches(device) && (!s.config.SkipVirtualFunctions || !a.host.IsVirtual(device))
	}
	read := func() { s.Inventory = a.host.Scan(watches) }
	if a.holds == nil {
		read()
	} else {
		s.held, s.holdsErr = a.holds.During(read)
	}
	for n, i := range s.Interfaces {
		s.Interfaces[n].Held = !i.Up && s.onRecord(i)
	}
	s.unmatchedDevices = s.findUnmatchedDevices(a.host)
	s.keepWatchedPorts()
	s.tables = sync.OnceValue(func() map[mcast.PortID][]sa.PKey { return s.readTables(a.host) })
	s.at = time.Now()
	return s
}

// keepWatchedPorts drops the ports that the configuration leaves out, and sets s.Problem if none is left. If the
// [[group]] tables ask for too many groups, it drops all ports, and sets s.Problem to say that.
func (s *scan) keepWatchedPorts() {
	s.Ports = slices.DeleteFunc(s.Ports, func(id mcast.PortID) bool { return !s.watches(id) })
	if len(s.Ports) == 0 && s.Problem == nil {
		s.Problem = &mcast.Problem{
			Reason:  mcast.NoDevice,
			Message: "the configuration leaves out every RDMA port of this host",
			Hint:    "correct `devices` or `virtual_functions`",
		}
	}
	if problem := s.findTooManyGroups(); problem != nil {
		s.Problem = problem
		s.Ports = nil
	}
}

// judge fills in the scan's verdicts and warnings, from the scan's facts and from the history of earlier scans. It
// does no I/O.
func (s *scan) judge(earlier *verdict.History) {
	s.verdicts = verdict.Interfaces(&s.Inventory)
	s.recent = earlier.See(&s.Inventory, s.at)
	s.noIPoIB = s.findNoIPoIB()
	noAddress := s.findNoAddress()
	if noAddress.Code == "" {
		s.unaddressed = verdict.WithoutAddress(&s.Inventory, s.needsAddress)
	}
	all := []finding.Finding{
		noAddress, s.recent.Neighbours, s.unmatchedDevices, s.findUnmatchedGroups(), s.findUnknownHolds(),
	}
	for _, w := range all {
		if w.Code != "" && !s.config.Policy.Ignored.Has(mcast.CodeOf(w)) {
			s.warnings = append(s.warnings, w)
		}
	}
}

func (s *scan) watches(id mcast.PortID) bool {
	return s.config.WatchesPort(id) && (!s.config.SkipVirtualFunctions || !s.Virtual[id.Device])
}

// watchesInterface reports whether an interface is on a watched port, or on a port that is not known. It is false for
// an interface on the bridge to the host's NVSwitches, since that leads to no other host.
func (s *scan) watchesInterface(i Interface) bool {
	return i.Port == mcast.PortID{} || s.watches(i.Port) && !s.Bridges[i.Port.Device]
}

// needs reports whether the host depends on an interface's port: the port is the host's only one, or the interface
// has an address or is in a bond. Any other port may be a spare.
func (s *scan) needs(i Interface) bool {
	return len(s.Ports) == 1 || len(s.Network.Links[i.Name].Addresses) > 0 || s.Network.BondOf(i.Name) != nil
}

// isIncomplete reports whether the scan gave no port to watch, for whatever reason, or found an interface that it could
// not read.
func (s *scan) isIncomplete() bool {
	return s.Problem != nil || slices.ContainsFunc(s.Interfaces, func(i Interface) bool { return i.Unreadable != "" })
}

// current reports whether the scan's configuration is still in force.
func (s *scan) current() bool { return s.inForce.Err() == nil }

// onRecord reports whether an interface is in the record of those that the agent has taken down. It may be there
// although another program has brought it up again.
func (s *scan) onRecord(i Interface) bool {
	return slices.ContainsFunc(s.held, func(l hold.Link) bool { return l.Is(i.Index, i.GUID) })
}
