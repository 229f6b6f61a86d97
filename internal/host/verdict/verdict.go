// Package verdict finds faults in the state of the local machine, as the types of package host describe it. It reads
// nothing itself, so the daemon and the commands `check` and `reach` all come to the same findings.
//
// A function that returns one finding returns the zero Finding if all is well. A finding
// whose severity is OK is a note.
package verdict

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
)

// These are the codes of the findings that are only notes: their severity is OK.
const (
	ARPFlux         = "arp_flux"
	OldSendTimeouts = "old_send_timeouts"
)

// A Verdict has the findings about one interface that follow from the host's own state, without asking the SA.
type Verdict struct {
	Findings []finding.Finding // the worst comes first
	// CarriesAddress is true if the interface has an IP address of its own, or is a member of a bond that has an
	// address and cannot send at present.
	CarriesAddress bool
}

// Interface returns the findings about one interface, worst first.
func Interface(inv *host.Inventory, name string) []finding.Finding {
	return Interfaces(inv)[name].Findings
}

// Interfaces judges every interface that could be read, and returns the verdicts by name.
func Interfaces(inv *host.Inventory) map[string]Verdict {
	j := newJudge(inv)
	verdicts := make(map[string]Verdict, len(inv.Interfaces))
	for name, i := range j.interfaces {
		findings := []finding.Finding{
			j.downWithAddress(i), j.bondWithoutCarrier(i), j.sendQueue(i), j.parentDown(i), j.sharedSubnet(i),
		}
		findings = slices.DeleteFunc(findings, func(f finding.Finding) bool { return f.Code == "" })
		slices.SortStableFunc(findings, func(a, b finding.Finding) int { return cmp.Compare(b.Severity, a.Severity) })
		verdicts[name] = Verdict{Findings: findings, CarriesAddress: j.carriesAddress(i)}
	}
	return verdicts
}

// A judge applies this package's checks to the interfaces of one inventory. It holds the lookup tables that the checks
// share.
type judge struct {
	*host.Inventory
	interfaces map[string]*host.Interface // the interfaces that could be read, by name
	bondOf     map[string]*BondState      // the state of each bond, by the name of each of its members
	inUse      map[netip.Addr]bool        // the addresses of the interfaces and bonds that are up
	answerers  map[subnet][]*host.Interface
}

func newJudge(inv *host.Inventory) *judge {
	j := &judge{
		Inventory:  inv,
		interfaces: make(map[string]*host.Interface, len(inv.Interfaces)),
		bondOf:     make(map[string]*BondState),
		inUse:      make(map[netip.Addr]bool),
		answerers:  answerersForOthers(inv),
	}
	for n := range inv.Interfaces {
		if i := &inv.Interfaces[n]; i.Unreadable == "" {
			j.interfaces[i.Name] = i
		}
	}
	for _, bond := range BondStates(inv, func(host.Interface) bool { return false }) {
		for _, member := range bond.Members {
			j.bondOf[member] = &bond
		}
	}
	for _, address := range inv.AddressesInUse() {
		j.inUse[address.Addr()] = true
	}
	return j
}

func (j *judge) carriesAddress(i *host.Interface) bool {
	if len(j.Network.Links[i.Name].Addresses) > 0 {
		return true
	}
	bond := j.bondOf[i.Name]
	return bond != nil && len(bond.Addresses) > 0 && !bond.Works()
}

// downWithAddress returns a critical finding if an IP address does not work because its interface, its bond or a member
// of that bond is administratively down. It leaves out an interface that the agent itself has taken down, since the
// decision about that interface's group already reports it.
func (j *judge) downWithAddress(i *host.Interface) finding.Finding {
	const stillHas = "%s is administratively down, but still has the address %s"
	const orRemove = ". If it is meant to be down, remove the address"
	down := !i.Up && !i.Held
	if address, found := j.firstNotInUse(j.Network.Links[i.Name].Addresses); found && down {
		return mcast.DownWithAddress.Critical(fmt.Sprintf(stillHas, i.Name, address), finding.Raise(i.Name)+orRemove)
	}
	bond := j.bondOf[i.Name]
	if bond == nil || len(bond.Addresses) == 0 || bond.Works() {
		return finding.Finding{}
	}
	if address, found := j.firstNotInUse(bond.Addresses); found {
		message := fmt.Sprintf(stillHas, bond.Name, address)
		return mcast.DownWithAddress.Critical(message, finding.Raise(bond.Name)+orRemove)
	}
	if bond.Up && down {
		message := fmt.Sprintf("%s is administratively down, and its bond %s, which has the address %s, does not work",
			i.Name, bond.Name, bond.Addresses[0])
		return mcast.DownWithAddress.Critical(message, finding.Raise(i.Name))
	}
	return finding.Finding{}
}

// firstNotInUse returns the first of the IP addresses that no interface or bond that is up has. An interface that the
// agent itself keeps down counts as up.
func (j *judge) firstNotInUse(addresses []netip.Prefix) (_ netip.Prefix, found bool) {
	for _, address := range addresses {
		if !j.inUse[address.Addr()] {
			return address, true
		}
	}
	return netip.Prefix{}, false
}

// bondWithoutCarrier returns a critical finding if a bond has no carrier although its member i has carrier and no stuck
// send queue. It does so only if the bond is up and has an IP address.
func (j *judge) bondWithoutCarrier(i *host.Interface) finding.Finding {
	bond := j.bondOf[i.Name]
	if bond == nil || !bond.Up || !bond.NoCarrier || len(bond.Addresses) == 0 || !slices.Contains(bond.Sound, i.Name) {
		return finding.Finding{}
	}
	return mcast.NoCarrier.Critical(
		fmt.Sprintf("%s has no carrier, although its member %s has", bond.Name, i.Name),
		fmt.Sprintf("/proc/net/bonding/%s shows why. "+
			"If the bond watches an arp_ip_target, see that one answers", bond.Name))
}

func isStuck(s host.Sending) bool { return s.Timeouts > 0 && s.Stalled > 0 }

// sendQueue returns a finding if the kernel has counted transmit time-outs on an interface. It is only a note unless
// packets are stuck now; then it is critical, or a warning if a bond carries the traffic instead. The message has no
// counts, since they differ at every scan, and each changed message would be logged again.
func (j *judge) sendQueue(i *host.Interface) finding.Finding {
	sending := j.Network.Links[i.Name].Sending
	if sending.Timeouts == 0 {
		return finding.Finding{}
	}
	if !isStuck(sending) {
		return finding.Finding{
			Code:    OldSendTimeouts,
			Message: "the kernel has counted transmit time-outs, but no packet was seen to be stuck now",
			Hint:    "`dmesg` says when they happened",
		}
	}
	stuck := mcast.SendQueueStuck.Critical(
		fmt.Sprintf("the kernel has counted transmit time-outs on %s, and its queued packets still do not leave", i.Name),
		finding.Bounce(i.Name)+", and look in `dmesg` for errors of the adapter")
	if bond := j.bondOf[i.Name]; bond != nil && bond.Works() && !j.carriesAddress(i) {
		stuck.Severity = finding.Warning
	}
	return stuck
}

// parentDown warns of a child interface on mlx5 that is up while its parent is down. That is not critical, since the
// child needs its parent only with enhanced IPoIB, and nothing in sysfs says whether that is on.
func (j *judge) parentDown(i *host.Interface) finding.Finding {
	parent := j.interfaces[j.Network.Links[i.Name].Parent]
	if parent == nil || parent.Up || !i.Up || j.Drivers[i.Port.Device] != host.MLX5 {
		return finding.Finding{}
	}
	message := fmt.Sprintf("%s is up, but its parent %s is down. With the enhanced IPoIB of mlx5, "+
		"a child then carries no traffic, although it has carrier", i.Name, parent.Name)
	if parent.Held {
		return mcast.ParentDown.Warning(message, "enforce holds the parent down: mend its group, "+
			"or set `enforce = false` for it and reload the agent")
	}
	return mcast.ParentDown.Warning(message, finding.Raise(parent.Name)+"; the parent needs no address")
}
