package agent

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/glob"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
)

// This file has the rules of the warnings that follow from a scan alone. Each
// returns the zero Warning if all is well.

// hasContainer reports whether a [[group]] has no interface on any of its ports.
// It then stands for one in a container.
func (s *scan) hasContainer() bool {
	return slices.ContainsFunc(s.config.Groups, func(g config.Group) bool {
		isIts := func(i Interface) bool { return i.PKey == g.PKey && s.watchesInterface(i) && g.Claims(i.Port) }
		return !g.Optional && slices.ContainsFunc(s.Ports, g.Claims) && !slices.ContainsFunc(s.Interfaces, isIts)
	})
}

func (s *scan) findNoIPoIB() mcast.Warning {
	watched := slices.DeleteFunc(slices.Clone(s.Interfaces), func(i Interface) bool { return !s.watchesInterface(i) })
	const ifMeant = "If the host uses only RDMA, set `ignore_warnings = [\"no_ipoib\"]`"
	switch {
	case slices.ContainsFunc(watched, inUse), s.hasContainer():
		return mcast.Warning{}
	case len(watched) == 0:
		return mcast.Warning{
			Code:    mcast.NoIPoIB,
			Message: "the host has an Active InfiniBand port, but no IPoIB interface",
			Hint:    "load the driver with `modprobe ib_ipoib`; for an interface that lives in a container, add a [[group]] with its pkey. " + ifMeant,
		}
	}
	hint := fmt.Sprintf("bring one up, for example with `ip link set %s up`", watched[0].Name)
	// The kernel leaves an interface down that a bond has refused. Raising it would not help.
	if slices.ContainsFunc(s.Network.Bonds, func(b host.Bond) bool { return len(b.Members) == 0 && len(b.Addresses) > 0 }) {
		hint = host.AddressHint(&s.Inventory, watched[0].Name) + ". If that bond is not for IPoIB, " + hint
	}
	return mcast.Warning{
		Code:    mcast.NoIPoIB,
		Message: "the host has an Active InfiniBand port, but every IPoIB interface is administratively down",
		Hint:    hint + ". " + ifMeant,
	}
}

func (s *scan) needsAddress(i Interface) bool {
	return s.watchesInterface(i) && !s.config.PolicyOf(i.Port, i.PKey).Ignored.Has(mcast.NoAddress)
}

func (s *scan) findNoAddress() mcast.Warning {
	if w := host.NoAddress(&s.Inventory, s.needsAddress); w.Code != "" && !s.hasContainer() {
		return w
	}
	return mcast.Warning{}
}

// In a glob, [0-11] is not the numbers from 0 to 11, but the one digit 0 or 1.
var rangeOfNumbers = regexp.MustCompile(`\[\d+-\d\d+\]`)

// findUnmatchedDevices finds a mistyped entry of devices. One file may name the
// adapters of many kinds of host, so that is a fault only if a port goes unwatched.
func (s *scan) findUnmatchedDevices(h Host, all []mcast.PortID) mcast.Warning {
	// With "*" added, only what is left out on purpose is not watched.
	allButExcluded := scan{Inventory: s.Inventory, config: &config.Config{
		Devices: slices.Concat(s.config.Devices, []string{"*"}), SkipVirtualFunctions: s.config.SkipVirtualFunctions,
	}}
	missed := slices.DeleteFunc(slices.Clone(all), func(id mcast.PortID) bool { return s.watches(id) || !allButExcluded.watches(id) })
	if s.Problem != nil || len(missed) == 0 || s.config.Policy.Ignored.Has(mcast.UnmatchedDevice) {
		return mcast.Warning{}
	}
	// Reading a port may be slow, and one that has an interface is InfiniBand.
	linkLayer := func(id mcast.PortID) string {
		if slices.ContainsFunc(s.Interfaces, func(i Interface) bool { return i.Port == id }) {
			return mcast.InfiniBand
		}
		if port := h.Port(id); !port.ManagementOnly {
			return port.LinkLayer
		}
		return "management only"
	}
	var faults, ports []string
	for _, entry := range s.config.Devices {
		mayMatch := func(id mcast.PortID) bool {
			return glob.Match(entry, id.Device) && (!s.watches(id) || cmp.Or(linkLayer(id), mcast.InfiniBand) == mcast.InfiniBand)
		}
		switch numbers := rangeOfNumbers.FindString(entry); {
		case strings.HasPrefix(entry, "!"):
		case numbers != "":
			faults = append(faults, fmt.Sprintf("the %s of %q stands for one character, not for a range of numbers", numbers, entry))
		case !slices.ContainsFunc(all, mayMatch):
			faults = append(faults, fmt.Sprintf("no InfiniBand port matches %q", entry))
		}
	}
	for _, id := range missed {
		if faults != nil && linkLayer(id) == mcast.InfiniBand {
			ports = append(ports, id.String())
		}
	}
	if ports == nil {
		return mcast.Warning{}
	}
	return mcast.Warning{
		Code:    mcast.UnmatchedDevice,
		Message: fmt.Sprintf("in `devices`, %s, and nothing watches %s", text.List(faults, 4), text.List(ports, 6)),
		Hint:    fmt.Sprintf("correct the entry: `ibstat -l` lists the names. To leave a port out on purpose, add %q", "!"+ports[0]),
	}
}

// findUnmatchedGroups warns of each [[group]] that has no effect on this host.
func (s *scan) findUnmatchedGroups() mcast.Warning {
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
		return mcast.Warning{}
	}
	message := "a [[group]] matches no watched port, and so has no effect: " + text.List(unmatched, 6)
	return mcast.Warning{Code: mcast.UnmatchedGroup, Message: message, Hint: hint}
}

// findUnknownHolds keeps an interface that enforce may hold from passing as one
// that the administrator took down.
func (s *scan) findUnknownHolds() mcast.Warning {
	n := slices.IndexFunc(s.Interfaces, func(i Interface) bool { return !inUse(i) && s.watchesInterface(i) })
	if s.holdsErr == nil || n < 0 {
		return mcast.Warning{}
	}
	return mcast.Warning{
		Code:    mcast.EnforceFailed,
		Message: fmt.Sprintf("%s is down, and whether enforce holds it is not known: %v", s.Interfaces[n].Name, s.holdsErr),
	}
}
