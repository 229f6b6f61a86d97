package among

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/hostset"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// This file has the checks that do not depend on a partition: which hosts and ports are on the fabric, how fast their
// links are, and to which leaf switch each port is cabled.

const notOnFabric = "not on the fabric"

// judgeAbsentHosts reports the given host and adapter names that match no port on the fabric.
func (j *judge) judgeAbsentHosts() {
	for _, match := range j.notFound {
		host := j.spelling[hostlist.Key(match.Host)]
		f := faultOf(host, expect.Absent, j.absence(), finding.PowerOrCable)
		if match.State == expect.NoAdapter {
			_, rail, _ := strings.Cut(match.Name, ":")
			f = j.missingPort(host, strings.TrimSuffix(rail, "/1"))
		}
		if seen := j.names.LastSeen(host); len(seen) == 1 && match.State == expect.NotFound {
			f.Message += fmt.Sprintf("; it was on %s port %d", seen[0].Switch, seen[0].SwitchPort)
		}
		if match.Doubt == nil || j.wouldBeSeen(match.Doubt) {
			j.add(f)
			continue
		}
		f.Message = "not found, but " + match.Doubt.Message
		if ports := match.Doubt.Ports; len(ports) > 0 {
			f.Message += fmt.Sprintf(", such as %v", expect.NewPort(j.Fabric, ports[0]))
		}
		f.Hint = match.Doubt.Hint
		j.doubt(f)
	}
}

// wouldBeSeen reports whether the SA would have shown a host that was not found, had the host been on the fabric. The
// host then counts as absent, not as perhaps hidden. That needs an SA that shows all ports, or an asking port that is a
// full member of the smallest checked partition, and so sees all of its ports. It is false if some port has no host
// name or came up during the run, since that port may be the host's.
func (j *judge) wouldBeSeen(doubt *expect.Doubt) bool {
	if doubt.Reason != expect.MayBeHidden || len(j.set.Hosts) == 0 || len(j.names.Unnamed()) > 0 {
		return false
	}
	isInside := len(j.judged) > 0 && j.Fabric.From.IsFull(j.judged[0].pkey)
	return len(j.Fabric.Latecomers()) == 0 && (isInside || j.Fabric.Shows(subnet.AllPorts))
}

// absence returns the message for a host or port that was not found.
func (j *judge) absence() string {
	if j.Fabric.Shows(subnet.AllPorts) {
		return notOnFabric
	}
	return notOnFabric + ", or in no partition that lets this host see it"
}

// missingPort returns the Fault which says that a host's port on the given rail, such as mlx5_3, is not on the fabric.
func (j *judge) missingPort(host, rail string) Fault {
	f := faultOf(host, expect.PortMissing, j.absence(), finding.LookAtPort)
	f.rail = rail
	adapter, number, _ := strings.Cut(rail, "/")
	// If the adapter's name is not known, the rail is called "port 1" or the like, and gives no adapter name.
	if !strings.Contains(adapter, " ") {
		f.Adapter = adapter
		f.Number, _ = strconv.Atoi(cmp.Or(number, "1"))
	}
	for _, was := range j.names.LastSeen(host) {
		if railOf(was) == rail {
			f.Port = was
			f.Host = host
		}
	}
	return f
}

func railOf(port expect.Port) string { return subnet.RailName(port.Adapter, port.Number) }

// judgeMissingPorts reports each port that a host lacks, although the host had it in the saved snapshot or most hosts
// of its kind have it.
func (j *judge) judgeMissingPorts() {
	for _, h := range j.set.Hosts {
		for _, was := range j.names.LastSeen(h.Name) {
			if h.On(railOf(was)) == nil && j.covers(h.Name, was.Adapter, was.Number) {
				j.add(j.missingPort(h.Name, railOf(was)))
			}
		}
	}
	for _, kind := range j.set.Kinds {
		var usual []*hostset.Rail
		for _, rail := range kind.Rails {
			switch hostset.Majority(len(rail.Ports), len(kind.Hosts)) {
			case subnet.Yes:
				usual = append(usual, rail)
			case subnet.Unknown:
				j.addTie(rail.Name, rail.Ports, "have "+rail.Name)
			}
		}
		for _, h := range kind.Hosts {
			j.judgeRailsOf(h, usual)
		}
		j.noteRailsOfRelatives(kind)
	}
}

// judgeRailsOf adds a fault for each port that a host lacks on the rails in usual, which most hosts of the same build
// have. A host gets no fault if it has as many ports as there are such rails, since an adapter may merely have another
// name, or if it has the two or more ports that the expect file asks for. If a port without a host name could be the
// missing one, the fault goes to Report.Unjudged.
func (j *judge) judgeRailsOf(h *hostset.Host, usual []*hostset.Rail) {
	if len(h.Ports) >= len(usual) {
		return
	}
	if wanted := j.Expect.PortsOf(h.Name); wanted > 1 && len(h.Ports) >= wanted {
		return
	}
	for _, rail := range usual {
		pattern := rail.Ports[0]
		if h.On(rail.Name) != nil || !j.covers(h.Name, pattern.Adapter(), pattern.Number) {
			continue
		}
		f := j.missingPort(h.Name, rail.Name)
		if unnamed := j.unnamedOn(rail); unnamed != nil {
			f.Message = fmt.Sprintf("not found, but the port %v names no host, and could be the one",
				expect.NewPort(j.Fabric, unnamed))
			f.Hint = "run `rdma-ndd` on that host, or give --since or --node-name-map"
			j.doubt(f)
		} else {
			j.add(f)
		}
	}
}

// unnamedOn looks for a port whose host is not known, and which may be a host's missing port on this rail: it is cabled
// to the same leaf switch as a port of the rail, or its cabling is not known. It returns nil if there is none.
func (j *judge) unnamedOn(rail *hostset.Rail) *subnet.Port {
	for _, unnamed := range j.names.Unnamed() {
		sharesLeaf := func(port *hostset.Port) bool { return port.Peer.NodeGUID == unnamed.Peer.NodeGUID }
		if unnamed.Peer == (subnet.End{}) || slices.ContainsFunc(rail.Ports, sharesLeaf) {
			return unnamed
		}
	}
	return nil
}

// noteRailsOfRelatives adds a note if most hosts in a group of like hosts lack a port, such as mlx5_3, that most
// similarly named hosts outside the set have. That happens when the rail's leaf switch is dead, and comparing the set's
// hosts with each other cannot show it. There is no note if they lack half or more of those hosts' ports.
func (j *judge) noteRailsOfRelatives(kind *hostset.Kind) {
	first := kind.Hosts[0]
	if len(first.Ports) < 2 || len(j.set.Kinds) > mostKindsCompared {
		return
	}
	isInSet := func(port *subnet.Port) bool {
		host, _, _ := strings.Cut(port.Node, " ")
		return j.selected[hostlist.Key(host)] != nil
	}
	usual := hostset.RailsOfRelatives(j.Fabric, first.Name, isInSet)
	lacking := slices.DeleteFunc(slices.Clone(usual), func(name string) bool {
		isFault := j.causes[cause{host: hostlist.Key(first.Name), rail: name, class: "presence"}]
		owners := 0
		if n := slices.IndexFunc(kind.Rails, func(rail *hostset.Rail) bool { return rail.Name == name }); n >= 0 {
			owners = len(kind.Rails[n].Ports)
		}
		return isFault || hostset.Majority(owners, len(kind.Hosts)) != subnet.No
	})
	if len(lacking) > 0 && 2*len(lacking) < len(usual) && j.covers(first.Name, "", 0) {
		j.notef("most hosts like %s in this set lack %s, which most such hosts outside the set have. "+
			"If they should have it, look at that rail's leaf switch", first.Name, hostlist.Describe(lacking))
	}
}

// If the set has more than mostKindsCompared groups of differently built hosts, no group at all is compared with the
// hosts outside the set, since each such comparison goes through all ports of the fabric.
const mostKindsCompared = 8

// judgeLinks reports the links that run slower than both of their ends allow, or slower than the same rail of most
// hosts of their kind.
func (j *judge) judgeLinks() {
	for _, kind := range j.set.Kinds {
		for _, rail := range kind.Rails {
			j.judgeLinksOf(rail)
		}
	}
	j.noteUplinks()
}

func (j *judge) judgeLinksOf(rail *hostset.Rail) {
	rates := make([]rate.Rate, len(rail.Ports))
	for i, port := range rail.Ports {
		rates[i] = port.Link.Rate
	}
	slices.SortFunc(rates, func(a, b rate.Rate) int { return b.Rank() - a.Rank() })
	usual := rates[len(rates)/2] // the median rate: more than half of the rail's ports are at least this fast
	// half is the highest rate that at least half of the ports reach. It is above usual only if exactly half of the
	// ports are faster than the rest.
	half := rates[(len(rates)-1)/2]
	isTie := false
	for _, port := range rail.Ports {
		switch {
		case j.Fabric.Degraded(port.Link, port.Possible):
			j.add(j.faultAt(port, linkDegraded, wordDegraded(port.Link, port.Possible), finding.Replug))
		case port.Link.Rate.Below(usual):
			message := fmt.Sprintf("at %v (%v), where most like hosts have %v", port.Link, port.Link.Rate, usual)
			const hint = "look at the adapter, the cable and the settings of the switch port"
			j.add(j.faultAt(port, expect.PortSlow, message, hint))
		case port.Link.Rate.Below(half):
			isTie = true
		}
	}
	if isTie {
		faster := items.Keep(rail.Ports, func(port *hostset.Port) bool { return !port.Link.Rate.Below(half) })
		j.addTie(rail.Name, faster, fmt.Sprintf("run %s at %v", rail.Name, half))
	}
}

func wordDegraded(link, possible subnet.Link) string {
	if possible.Width == 0 {
		return fmt.Sprintf("at %v, so lanes are lost", link)
	}
	return fmt.Sprintf("at %v, though both ends can do %v", link, possible)
}

// noteUplinks adds a note about degraded cables between the hosts' leaf switches and other switches. Such cables slow a
// job, but are not reported as a fault of any host.
func (j *judge) noteUplinks() {
	leaves := map[sa.GUID]bool{}
	for _, port := range j.set.Ports {
		leaves[port.Peer.NodeGUID] = true
	}
	var places []string
	for _, cable := range j.Fabric.Cables {
		if (leaves[cable.A.NodeGUID] || leaves[cable.B.NodeGUID]) && j.Fabric.Degraded(cable.Link, cable.Possible) {
			name := j.Fabric.Label(cable.A.Node, cable.A.NodeGUID)
			places = append(places, fmt.Sprintf("%s port %d", name, cable.A.Number))
		}
	}
	if places != nil {
		j.notef("the leaves of these hosts have degraded links to other switches, at %s. `ipoib-agent fabric` says more",
			text.List(places, 4))
	}
}

// judgeCabling reports crossed cables: each port that is cabled to a different leaf switch than the matching ports (the
// same rail) of the neighbouring hosts, which are the hosts that share its host's leaf switches.
func (j *judge) judgeCabling() {
	var hosts [][]*subnet.Port
	inSet := make(map[*subnet.Port]*hostset.Port, len(j.set.Ports))
	for _, h := range j.set.Hosts {
		ports := make([]*subnet.Port, len(h.Ports))
		for i, port := range h.Ports {
			ports[i] = port.Port
			inSet[port.Port] = port
		}
		hosts = append(hosts, ports)
		if doubt := j.names.DoubtOfRails(ports); doubt != nil && len(ports) > 1 {
			j.notef("some hosts were not checked for crossed rails, because %s", doubt.Message)
		}
	}
	var tied []string
	for _, crossing := range j.names.CrossedRails(hosts) {
		port := inSet[crossing.Port]
		if crossing.Usual == nil {
			tied = append(tied, port.Host.Name)
			continue
		}
		message := fmt.Sprintf("on another leaf than its neighbours, which have that rail on %s",
			j.Fabric.Label(crossing.Usual.Node, crossing.Usual.NodeGUID))
		j.add(j.faultAt(port, expect.RailsCrossed, message, "move the cable to the leaf that the neighbours use"))
	}
	if tied != nil {
		j.notef("%s are on the same leaves, but are not cabled alike. Neither way is the commoner one", foldHosts(tied))
	}
}
