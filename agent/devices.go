package agent

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/glob"
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/mcast"
)

// findUnmatchedDevices warns of an entry in the configuration's devices list that seems to be mistyped. One
// configuration may name the adapters of many kinds of host, so such an entry is a fault only if an InfiniBand port
// of this host goes unwatched. Reading a port may be slow, so only the ports that matter to the answer are read.
func (s *scan) findUnmatchedDevices(h Host) finding.Finding {
	all := slices.Concat(s.Ports, s.Unwatched)
	missed := s.missedPorts(all)
	if s.Problem != nil || len(missed) == 0 || !slices.ContainsFunc(s.Ports, s.watches) ||
		s.config.Policy.Ignored.Has(mcast.UnmatchedDevice) {
		return finding.Finding{}
	}
	faults := s.faultyDeviceEntries(all, s.readLinkLayers(h, items.Keep(all, s.watches)))
	if len(faults) == 0 {
		return finding.Finding{}
	}
	return warnOfUnwatched(faults, missed, s.readLinkLayers(h, missed))
}

// warnOfUnwatched returns the warning that mistyped entries in the devices list, which faults describes, leave ports
// unwatched. It names only the InfiniBand ports among missed, and returns the zero Finding if there is none.
func warnOfUnwatched(faults []string, missed []mcast.PortID, layers map[mcast.PortID]string) finding.Finding {
	var ports []string
	for _, id := range missed {
		if layers[id] == mcast.InfiniBand {
			ports = append(ports, id.String())
		}
	}
	if len(ports) == 0 {
		return finding.Finding{}
	}
	return mcast.UnmatchedDevice.Warning(
		fmt.Sprintf("in `devices`, %s, and nothing watches %s", text.List(faults, 4), text.List(ports, 6)),
		fmt.Sprintf("correct the entry: `ibstat -l` lists the names. To leave a port out on purpose, add %q",
			"!"+ports[0]))
}

// missedPorts returns the ports that are not watched, although no setting leaves them out on purpose.
func (s *scan) missedPorts(all []mcast.PortID) []mcast.PortID {
	allButExcluded := scan{Inventory: s.Inventory, config: &config.Config{
		Devices:              slices.Concat(s.config.Devices, []string{"*"}),
		SkipVirtualFunctions: s.config.SkipVirtualFunctions,
	}}
	return slices.DeleteFunc(slices.Clone(all), func(id mcast.PortID) bool {
		return s.watches(id) || !allButExcluded.watches(id)
	})
}

// rangeOfNumbers matches a part of a glob such as [0-11]. That looks like the numbers from 0 to 11, but stands for the
// one digit 0 or 1.
var rangeOfNumbers = regexp.MustCompile(`\[\d+-\d\d+\]`)

// faultyDeviceEntries says what is wrong with each entry of devices that seems to be mistyped.
func (s *scan) faultyDeviceEntries(all []mcast.PortID, layers map[mcast.PortID]string) []string {
	var faults []string
	for _, entry := range s.config.Devices {
		mayMatch := func(id mcast.PortID) bool {
			if !glob.Match(entry, id.Device) {
				return false
			}
			if !s.watches(id) {
				return true // the link layer of an unwatched port was not read, so it may be InfiniBand
			}
			return layers[id] == mcast.InfiniBand || layers[id] == ""
		}
		numbers := rangeOfNumbers.FindString(entry)
		switch {
		case strings.HasPrefix(entry, "!"):
		case numbers != "":
			faults = append(faults,
				fmt.Sprintf("the %s of %q stands for one character, not for a range of numbers", numbers, entry))
		case !slices.ContainsFunc(all, mayMatch):
			faults = append(faults, fmt.Sprintf("no InfiniBand port matches %q", entry))
		}
	}
	return faults
}

func (s *scan) readLinkLayers(h Host, ports []mcast.PortID) map[mcast.PortID]string {
	layers := map[mcast.PortID]string{}
	for _, id := range ports {
		layers[id] = s.linkLayerOf(h, id)
	}
	return layers
}

// linkLayerOf returns a port's link layer, or "" if it cannot be read. For a management-only port, which leads to no
// other host, it returns mcast.ManagementOnly instead of InfiniBand.
func (s *scan) linkLayerOf(h Host, id mcast.PortID) string {
	hasInterface := slices.ContainsFunc(s.Interfaces, func(i Interface) bool { return i.Port == id })
	if hasInterface && s.watches(id) && !s.Bridges[id.Device] {
		return mcast.InfiniBand
	}
	port := h.Port(id)
	if port.ManagementOnly {
		return string(mcast.ManagementOnly)
	}
	return port.LinkLayer
}
