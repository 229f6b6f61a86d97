package reach

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/hostset"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// The SA does not list a port that is down. This file finds such ports on a host that has other ports up, so that the
// verdict blames the port that is down and not the remaining ones.

// A missingPort describes a port that a host is known to have, but that the SA does not list, as when it is down.
type missingPort struct {
	rail          string // the port's adapter, such as mlx5_2; empty if it is known only that some port is missing
	message, hint string
	standingIn    func(sa.PKey) subnet.Standing // the port's former or expected membership in a partition

	told bool // the report already has a finding about this missing port
}

func (j *judge) markAsTold(missing *missingPort) {
	if missing != nil {
		missing.told = true
	}
}

// missingPorts returns the ports that the source or target host should have, but that are not on the fabric. It
// learns of them from the saved snapshot, the expect file and this host's own interfaces.
func (j *judge) missingPorts(e *pair.End) []*missingPort {
	if len(e.Ports) == 0 || e.GUID != 0 || j.IP != nil || !j.Fabric.Shows(subnet.AllPorts) {
		return nil
	}
	var all []*missingPort
	for _, missing := range slices.Concat(j.goneSinceSnapshot(e), j.lackingByFile(e), j.downOnThisHost(e)) {
		if !slices.ContainsFunc(all, func(known *missingPort) bool { return known.rail == missing.rail }) {
			all = append(all, missing)
		}
	}
	if wanted := j.portsByFile(e); wanted > len(e.Ports)+len(all) && j.Fabric.Shows(subnet.OneSubnet) {
		all = append(all, &missingPort{
			message: fmt.Sprintf("%s has only %d of the %d ports that the expect file gives it",
				j.hostOf(e.Ports[0]), len(e.Ports), wanted),
			hint:       finding.LookAtPort,
			standingIn: func(sa.PKey) subnet.Standing { return subnet.Standing{} },
		})
	}
	return all
}

func (j *judge) goneSinceSnapshot(e *pair.End) []*missingPort {
	var gone []*missingPort
	for _, old := range j.FormerPorts(e) {
		hasSuccessor := slices.ContainsFunc(e.Ports, func(port *pair.Port) bool { return j.Predecessor(port) == old })
		if hasSuccessor || j.Fabric.Port(old.GUID) != nil {
			continue
		}
		from := "the fabric"
		if old.Peer != (subnet.End{}) {
			from = place(j.Since, old.Peer)
		}
		message := fmt.Sprintf("%s is gone from %s, where it was at %s", place(j.Since, old.End), from, j.snapshotTime())
		gone = append(gone, &missingPort{
			rail:       old.Rail(),
			message:    message,
			hint:       cmp.Or(j.lostSwitch(old), finding.LookAtPort),
			standingIn: func(pkey sa.PKey) subnet.Standing { return j.Since.Standing(old.GUID, pkey) },
		})
	}
	return gone
}

func (j *judge) snapshotTime() string { return j.Since.Taken.UTC().Format(time.DateTime + " MST") }

// lostSwitch returns a hint if the switch of a port of the saved snapshot is gone too, or else "".
func (j *judge) lostSwitch(old *subnet.Port) string {
	guid := old.Peer.NodeGUID
	if !j.Fabric.Shows(subnet.AllSwitches) || j.Since.Device(guid) == nil || j.Fabric.Device(guid) != nil {
		return ""
	}
	return fmt.Sprintf("its switch %s is gone too: look at the switch's power and its uplinks",
		j.Since.Label(old.Peer.Node, guid))
}

// lackingByFile returns the ports of a host that the expect file puts in a partition by their adapter's name, but that
// are not on the fabric.
func (j *judge) lackingByFile(e *pair.End) []*missingPort {
	host := subnet.HostOf(e.Ports[0].Node)
	if j.Expect == nil || e.Name.Adapter != "" || host == "" {
		return nil
	}
	names := expect.NewNames(j.Fabric)
	memberships := map[string][]sa.PKey{} // the P_Keys that the expect file gives to each missing adapter
	for _, entry := range j.Expect.Partitions {
		for _, member := range entry.Members {
			if member.Adapter == "" || !member.Names(host) {
				continue
			}
			selector := expectfile.Selector{Hosts: []string{host}, Adapter: member.Adapter, Number: member.Number}
			match := names.Resolve(selector)[0]
			if match.State == expect.NoAdapter && match.Doubt == nil {
				rail := strings.TrimSuffix(strings.TrimPrefix(match.Name, host+":"), "/1")
				memberships[rail] = append(memberships[rail], entry.PKey)
			}
		}
	}
	var lacking []*missingPort
	for _, rail := range slices.Sorted(maps.Keys(memberships)) {
		pkeys := memberships[rail]
		lacking = append(lacking, &missingPort{
			rail: rail,
			message: fmt.Sprintf("%s %s, which the expect file puts in partition %v, is not on the fabric",
				host, rail, pkeys[0]),
			hint: finding.LookAtPort,
			standingIn: func(pkey sa.PKey) subnet.Standing {
				return subnet.Standing{Member: subnet.AnswerOf(slices.Contains(pkeys, pkey) || pkey == sa.DefaultPKey)}
			},
		})
	}
	return lacking
}

// portsByFile returns how many ports the source or target host should have, according to the expect file. It returns 0
// if the file does not say, or if the user asked about only one adapter of the host.
func (j *judge) portsByFile(e *pair.End) int {
	if e.Name.Adapter != "" {
		return 0
	}
	return j.Expect.PortsOf(subnet.HostOf(e.Ports[0].Node))
}

// downOnThisHost returns this host's ports that are not on the fabric, although an interface on them has an IP
// address.
func (j *judge) downOnThisHost(e *pair.End) []*missingPort {
	if !e.Name.IsThisHost() {
		return nil
	}
	var down []*missingPort
	for _, i := range j.Host.Interfaces {
		addresses, _ := j.Host.Network.AddressesOf(i.Name)
		if !i.NoCarrier || len(addresses) == 0 || j.Fabric.Port(i.GUID) != nil {
			continue
		}
		down = append(down, &missingPort{
			rail: strings.TrimSuffix(i.Port.String(), "/1"),
			message: text.Clean(fmt.Sprintf("this host's port %v is not on the fabric, so %s has no carrier",
				i.Port, i.Name)),
			hint: checkSaysWhy,
			standingIn: func(pkey sa.PKey) subnet.Standing {
				return subnet.Standing{Member: subnet.AnswerOf(pkey == i.PKey)}
			},
		})
	}
	return down
}

// putMissingPortFirst revises the result of a partition in which the two hosts cannot talk. If a port that is known to
// be down might have avoided the failure, that port is reported as the cause. If the host only seems to lack an
// adapter, the failure stays, and its message and hint say that this adapter may be down.
func (j *judge) putMissingPortFirst(o *outcome) {
	failure := &o.steps[len(o.steps)-1]
	for _, port := range o.Best().Ports() {
		if !j.isToBlame(port, o.PKey, failure.Reason) {
			continue
		}
		e := j.EndOf(port)
		for _, missing := range j.missing[e] {
			if wouldHelp(missing.standingIn(o.PKey), failure.Reason) {
				o.missing = missing
				o.steps = []Step{failed(LayerPorts, subnet.Absent, "%s", missing.message).advise(missing.hint)}
				return
			}
		}
		if rail := j.railThatMayBeDown(e); rail != "" {
			host := subnet.HostOf(port.Node)
			failure.Message = fmt.Sprintf("%s %s may be down, and without it %s", host, rail, failure.Message)
			failure.hint = fmt.Sprintf("run `ibstat` on %s; or give --since or --expect, which tell whether that port "+
				"should be there. If the port that is up is the right one, ask about %[1]s:%s", host, port.Rail())
			return
		}
	}
}

// isToBlame reports whether the failure with the given reason lies with this port, and not only with its peer or with
// the partition. If so, another port of the same host might have avoided the failure.
func (j *judge) isToBlame(port *pair.Port, pkey sa.PKey, reason mcast.Reason) bool {
	switch reason {
	case NoSharedPartition:
		return j.Standing(port, pkey).Member == subnet.No
	case BothLimited:
		return true
	case subnet.NotJoined, mcast.PortTooSlow, mcast.MTUTooSmall, Slot0Differs:
		return !j.Uses(port, pkey)
	}
	return false
}

// wouldHelp reports whether a port that is down might end a failure with this reason if it came up. missing is that
// port's former or expected membership in the partition and its broadcast group. What is unknown counts in the port's
// favour, except that BothLimited needs a known full member.
func wouldHelp(missing subnet.Standing, reason mcast.Reason) bool {
	switch reason {
	case BothLimited:
		return missing.Full == subnet.Yes
	case NoSharedPartition, Slot0Differs:
		return missing.Member != subnet.No
	}
	return missing.Member != subnet.No && missing.Joined != subnet.No
}

// isSettled reports whether it is known which ports the source or target should have. That is so if it was given as one
// port or adapter, or if the question is about an IP address. It is also so if the SA shows all ports, and the saved
// snapshot or the expect file has the host.
func (j *judge) isSettled(e *pair.End) bool {
	isOnePort := e.GUID != 0 || e.Name.Adapter != "" || j.IP != nil
	byRecord := j.Fabric.Shows(subnet.AllPorts) && (len(j.FormerPorts(e)) > 0 || j.isInFile(e))
	return isOnePort || byRecord
}

func (j *judge) isInFile(e *pair.End) bool {
	return j.portsByFile(e) > 0 || slices.ContainsFunc(e.Ports, func(port *pair.Port) bool {
		return j.PKey != 0 && j.ByFile(port, j.PKey).Member == subnet.Yes
	})
}

// railThatMayBeDown guesses which adapter of a host, such as mlx5_2, is down: one that the host lacks and that most
// hosts with similar names have. If there are no such hosts, it looks for a gap in the numbers of the host's adapters.
// It returns "" if it finds none, or if it is known which ports the host should have, so that no guess is needed.
func (j *judge) railThatMayBeDown(e *pair.End) string {
	host := subnet.HostOf(e.Ports[0].Node)
	if j.isSettled(e) || host == "" || e.Ports[0].Adapter() == "" {
		return ""
	}
	has := func(rail string) bool {
		return slices.ContainsFunc(e.Ports, func(port *pair.Port) bool { return port.Rail() == rail })
	}
	usual := hostset.RailsOfRelatives(j.Fabric, host, func(port *subnet.Port) bool { return e.Has(port.GUID) })
	if usual != nil {
		lacking := slices.DeleteFunc(usual, has)
		if len(lacking) == 0 || hostlist.Family(lacking[0]) != hostlist.Family(e.Ports[0].Adapter()) {
			// The host has all the usual rails, or it names its adapters differently, so that they cannot be
			// compared.
			return ""
		}
		return lacking[0]
	}
	for _, port := range e.Ports {
		driver, digits, _ := strings.Cut(port.Adapter(), "_")
		number, _ := strconv.Atoi(digits)
		if below := fmt.Sprint(driver, "_", number-1); number > 0 && !has(below) {
			return below
		}
	}
	return ""
}

// noteMissingPorts adds a note for each missing port that neither a finding nor the verdict has mentioned.
func (j *judge) noteMissingPorts(outcomes []*outcome) {
	for _, e := range j.Ends() {
		for _, missing := range j.missing[e] {
			if !missing.told && missing != outcomes[0].missing {
				j.notef("%s", missing.message)
			}
		}
	}
}
