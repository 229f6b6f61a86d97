package reach

import (
	"slices"

	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// findEnds finds the ports of both hosts.
func (a *asker) findEnds() {
	if a.From.isThisHost() {
		a.from.ports = a.ownPorts()
	} else {
		a.from.ports = a.find(a.from)
	}
	a.to.ports = a.find(a.to)
	if ip := a.ip; ip != nil && a.to.guid != 0 {
		ip.owners, ip.claimants = portsNamed(a.fabric, a.to.hosts), map[sa.GUID]*subnet.Port{}
		for _, guid := range slices.Concat([]sa.GUID{a.to.guid}, ip.small.Claims) {
			for _, p := range a.locate(guid) {
				ip.claimants[guid] = &p.Port
			}
		}
	}
	for _, p := range slices.Concat(a.from.ports, a.to.ports) {
		if a.sa.Keyed && !p.own && p.LID != 0 {
			p.PKeys, _ = live.ReadPKeys(a.ctx, a.sa, p.LID) // without them, paths tell
		}
	}
}

// ownPorts returns the port of the route or, if there is none, all that could ask.
func (a *asker) ownPorts() []*port {
	origin := a.sa.From
	ports := a.locate(a.fabric.From.GUID)
	if a.ip != nil {
		if !a.ip.sender.On(&origin.Port) {
			return a.locate(a.ip.sender.GUID)
		}
		if a.ip.sender.GUID != ports[0].GUID {
			ports[0].alias = a.ip.sender.GUID
		}
		return ports
	}
	for _, other := range origin.Others {
		if p := a.fabric.Port(other.GID.GUID()); p != nil && p.GUID != ports[0].GUID {
			ports = append(ports, a.newPort(*p))
		}
	}
	return ports
}

func (a *asker) find(e end) (ports []*port) {
	if e.guid != 0 {
		return a.locate(e.guid)
	}
	for _, p := range portsNamed(a.fabric, e.hosts) {
		if !slices.ContainsFunc(ports, func(have *port) bool { return have.GUID == p.GUID }) {
			ports = append(ports, a.newPort(*p))
		}
	}
	if ports != nil || a.Since == nil {
		return ports
	}
	// The host may have lost its name, or the SA may not give it. But a port that
	// names another host now has been moved there.
	for _, old := range portsNamed(a.Since, e.hosts) {
		if now := a.fabric.Port(old.GUID); now == nil || subnet.HostOf(now.Node) == "" {
			ports = append(ports, a.locate(old.GUID)...)
		}
	}
	return ports
}

// locate returns the port that has a GUID or an alias, or the ports of the adapter that has it.
func (a *asker) locate(guid sa.GUID) (ports []*port) {
	if p := a.fabric.Port(guid); p != nil {
		return []*port{a.newPort(*p)}
	}
	if own := &a.sa.From.Port; guid == own.GID.GUID() { // there are no tables, or it is a virtual function
		p := subnet.Port{End: subnet.End{Number: own.Number}, GUID: guid}
		if own.RateDoubt == "" {
			p.Link = subnet.NewLink(own.Link)
		}
		return []*port{a.newPort(p)}
	}
	for _, p := range a.fabric.Ports {
		if p.NodeGUID == guid {
			ports = append(ports, a.newPort(*p))
		}
	}
	if ports != nil || a.fabric.Device(guid) != nil {
		return ports
	}
	if path, _ := a.path(a.fabric.From.GUID, guid, 0); path != nil {
		return []*port{a.portAt(path.ToLID, guid)}
	}
	// Two limited members have no path, but the SA tells each of the other's joins.
	for _, p := range a.fabric.Partitions {
		if !a.fabric.From.IsFull(sa.DefaultPKey) && a.joined(p.PKey, guid) == subnet.Yes {
			return []*port{{Port: subnet.Port{GUID: guid}, hidden: true}}
		}
	}
	return nil
}

// portAt returns the port to which a path leads. A path names the first LID of a port.
func (a *asker) portAt(lid uint16, guid sa.GUID) *port {
	if base := a.portAtLID(lid); base != nil {
		p := a.newPort(*base)
		p.alias = guid
		return p
	}
	p := &port{Port: subnet.Port{GUID: guid}}
	if self, _ := a.path(guid, guid, 0); self != nil {
		p.Link.Rate, p.MTU = self.Rate, self.MTU // a path to itself is as good as the port
	}
	return p
}

func (a *asker) newPort(p subnet.Port) *port {
	own := p.GUID == a.fabric.From.GUID
	if own {
		p.PKeys = a.fabric.From.PKeys
	}
	return &port{Port: p, own: own}
}

// aliasesOf returns the other GUIDs under which a port may have joined. A hypervisor
// has many, but those are its guests'.
func (a *asker) aliasesOf(p *port) []sa.GUID {
	const most = 3
	aliases, asked := a.aliases[p]
	if asked || p.LID == 0 || a.failure != nil {
		return aliases
	}
	guids, _ := live.ReadGUIDs(a.ctx, a.sa, p.LID) // few SAs but OpenSM know aliases
	if aliases = slices.DeleteFunc(guids, func(guid sa.GUID) bool { return guid == p.GUID }); len(aliases) > most {
		aliases = nil
	}
	a.aliases[p] = aliases
	return aliases
}
