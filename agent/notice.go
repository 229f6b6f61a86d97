package agent

import (
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/host/verdict"
	"ipoib-agent/mcast"
)

// This file finds the warnings and notes about a group that come from the host's own state, such as its IP addresses,
// bonds and PCIe links, and not from the SA.

// noticed returns the findings about a group's interfaces and port that package mcast cannot make, such as a lost IP
// address or a slow PCIe link. Several interfaces can share a group, but each warning code is returned only once.
func (v *view) noticed(g *group) (all []finding.Finding) {
	add := func(findings ...finding.Finding) {
		for _, f := range findings {
			if f.Code != "" && !mcast.CodeOf(f).In(all) {
				all = append(all, f)
			}
		}
	}
	for _, i := range g.interfaces {
		add(v.scan.verdicts[i.Name].Findings...)
		add(v.scan.recent.AddressLost[i.Name], v.scan.recent.Flapping[i.Name])
	}
	// The warning no_ipoib is left out if there is already a warning that an interface with an address is down,
	// because both would report the same fault.
	if !mcast.DownWithAddress.In(all) || g.policy.Ignored.Has(mcast.DownWithAddress) {
		add(v.noIPoIB(g))
	}
	add(verdict.PCIe(v.detail.PCIe, v.port.Link))
	add(g.enforcement.contested(g.lead().Name), g.enforcement.failed())
	return all
}

func (v *view) noIPoIB(g *group) finding.Finding {
	// An interface that is named on the command line, as in `check ib0`, gets a warning if it is administratively down.
	for _, i := range g.interfaces {
		if slices.Contains(v.scan.named, i.Name) && !inUse(i) {
			return mcast.NoIPoIB.Warning(
				i.Name+" is administratively down, so it carries no IP", "to use it, "+finding.Raise(i.Name))
		}
	}
	if v.port.State >= mcast.Active && v.port.LinkLayer == mcast.InfiniBand {
		return v.scan.noIPoIB
	}
	return finding.Finding{}
}

// carriesAddress reports whether one of the group's interfaces is up but has no carrier, and an IP address is unusable
// as a result. That address is the interface's own, or that of a bond with no other working member.
func (v *view) carriesAddress(g *group) bool {
	return slices.ContainsFunc(g.interfaces, func(i Interface) bool {
		return i.Up && i.NoCarrier && v.scan.verdicts[i.Name].CarriesAddress
	})
}

// peers counts the IP neighbours that answer, and those that do not, on a group's interfaces or their bonds. It returns
// nil if they are not known, as for an interface in a container.
func (v *view) peers(g *group) *mcast.Peers {
	if v.detail.Peers == nil || len(g.interfaces) == 0 {
		return nil
	}
	sum := new(mcast.Peers)
	for _, i := range g.interfaces {
		index := i.Index
		if bond := v.scan.Network.BondOf(i.Name); bond != nil {
			index = bond.Index
		}
		sum.Answering += v.detail.Peers[index].Answering
		sum.Silent += v.detail.Peers[index].Silent
	}
	return sum
}

// addressNote returns a note on why IP may not work on a group's interface, such as "carrier, but no IP address", or
// else "". It is only a note, since such a state may be intended.
func (v *view) addressNote(g *group) string {
	network := &v.scan.Network
	name := g.lead().Name
	bond := network.BondOf(name)
	_, wasRead := network.Links[name]
	switch {
	case wasRead && !network.AddressesKnown && g.answer.Member:
		return "its IP addresses could not be read"
	case bond != nil && !bond.Up && len(bond.Addresses) == 0:
		return bond.Name + " is administratively down"
	case slices.Contains(v.scan.unaddressed, name):
		return "carrier, but no IP address"
	case bond != nil && slices.Contains(v.scan.unaddressed, bond.Name):
		return "carrier, but no IP address on " + bond.Name
	default:
		return ""
	}
}
