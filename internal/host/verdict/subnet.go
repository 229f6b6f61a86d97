package verdict

import (
	"fmt"
	"net/netip"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// sharedSubnet warns if packets from an IP address of interface i leave through another interface in the same IPv4
// subnet, and that does harm (see harmOf). Otherwise it returns a note if another port may answer ARP for i.
func (j *judge) sharedSubnet(i *host.Interface) finding.Finding {
	for _, detour := range j.Network.Links[i.Name].Detours {
		harm := j.harmOf(i, detour)
		if harm == "" {
			continue
		}
		subnet := detour.Address.Masked()
		own := detour.Address.Addr()
		table := 1000 + i.Index
		return mcast.SharedSubnet.Warning(
			fmt.Sprintf("%s shares the subnet %s with %s, and packets from its address %s leave through %[3]s; %[5]s",
				i.Name, subnet, detour.Via, own, harm),
			fmt.Sprintf("give each interface its own subnet, or route by source address: "+
				"`ip route add %s dev %s table %d; ip rule add from %s table %[3]d`; "+
				"put the same route and rule in the interface's network settings, so that they last",
				subnet, finding.ShellWord(i.Name), table, own))
	}
	return j.arpFlux(i)
}

// harmOf describes the harm that is done when packets from an IP address of the interface owner leave through another
// interface of the same subnet. Either the packets are lost, or owner does not answer ARP, by the rules of the kernel's
// function arp_process. It returns "" if there is no harm.
func (j *judge) harmOf(owner *host.Interface, detour host.Detour) string {
	via := j.interfaces[detour.Via]
	filter := filterOf(j.Network.Links[owner.Name].ARP)
	switch {
	case via == nil:
		return ""
	case via.PKey != owner.PKey:
		return fmt.Sprintf("%s is in another partition (%s), so they are lost", via.Name, via.PKey)
	case via.NoCarrier && !owner.NoCarrier:
		return fmt.Sprintf("%s has no carrier, so they are lost", via.Name)
	case filter == "":
		return ""
	case !answersForOthers(j.Network.Links[via.Name].ARP):
		return fmt.Sprintf("with %s, %s then does not answer ARP, so other hosts cannot reach that address",
			filter, owner.Name)
	default:
		return fmt.Sprintf("with %s, %s then does not answer ARP, so %s gets all its traffic",
			filter, owner.Name, via.Name)
	}
}

// filterOf returns the sysctl setting that keeps an interface from answering ARP requests from a host whose route leads
// through another interface. It returns "" if no setting does so.
func filterOf(arp host.ARP) string {
	switch {
	case arp.RPFilter == 1: // 1 is strict mode; loose mode (2) accepts a route through any interface
		return "rp_filter = 1"
	case arp.Filter != 0:
		return "arp_filter = 1"
	default:
		return ""
	}
}

// answersForOthers reports whether an interface's arp_ignore setting lets it answer ARP for the IP addresses of the
// host's other interfaces.
func answersForOthers(arp host.ARP) bool { return !slices.Contains([]uint8{1, 2, 8}, arp.Ignore) }

// A subnet is an IP subnet in one partition.
type subnet struct {
	prefix netip.Prefix
	pkey   sa.PKey
}

// answerersForOthers returns, for each IPv4 subnet and partition, the interfaces in it that have carrier and whose
// sysctls let them answer ARP for the IP addresses of the host's other interfaces too.
func answerersForOthers(inv *host.Inventory) map[subnet][]*host.Interface {
	answerers := make(map[subnet][]*host.Interface)
	for n := range inv.Interfaces {
		i := &inv.Interfaces[n]
		link := inv.Network.Links[i.Name]
		if !i.HasCarrier() || !link.ARP.Known || !answersForOthers(link.ARP) || filterOf(link.ARP) != "" {
			continue
		}
		for _, address := range link.Addresses {
			if address.Addr().Is4() {
				key := subnet{address.Masked(), i.PKey}
				answerers[key] = append(answerers[key], i)
			}
		}
	}
	return answerers
}

// arpFlux returns a note if another port of this host also answers ARP for an IP address of interface i. Ping works
// through either port, but an RDMA connection must arrive at the port that has the address.
func (j *judge) arpFlux(i *host.Interface) finding.Finding {
	onOtherPort := func(other *host.Interface) bool { return other.GUID != i.GUID }
	for _, address := range j.Network.Links[i.Name].Addresses {
		if i.HasCarrier() && slices.ContainsFunc(j.answerers[subnet{address.Masked(), i.PKey}], onOtherPort) {
			return finding.Finding{
				Code: ARPFlux,
				Message: fmt.Sprintf("another port of this host is in %s too, and may answer ARP for this one. "+
					"Ping works, but RDMA CM may be refused", address.Masked()),
				Hint: "if it is, give each address a route table of its own, and set arp_ignore = 1 and arp_announce = 2",
			}
		}
	}
	return finding.Finding{}
}
