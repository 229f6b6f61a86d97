package trace

import (
	"slices"

	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// findEnds finds the ports of both hosts and, with the SA's key, their P_Key tables.
func (r *pairReader) findEnds() {
	if r.From.IsThisHost() {
		r.Source.Ports = r.ownPorts()
	} else {
		r.Source.Ports = r.find(&r.Source)
	}
	if r.From.IsThisHost() && r.IP == nil {
		if name := r.Fabric.HostName(r.Source.Ports[0].Port); name != "" {
			r.Source.Hosts = []string{name}
		}
	}
	r.Target.Ports = r.find(&r.Target)
	if r.IP != nil && r.Target.GUID != 0 {
		r.findClaimants()
	}
	for _, port := range r.bothEnds() {
		r.readTable(port)
	}
	for _, e := range r.Ends() {
		r.findSiblings(e)
	}
}

// readTable reads a port's P_Key table, which is possible only with the SA's key. An error is ignored: without the
// table, the port's memberships are found by asking for paths.
func (r *pairReader) readTable(port *pair.Port) {
	if r.sa.Keyed && !r.Asks(port) && port.LID != 0 && port.PKeys == nil {
		port.PKeys, _ = live.ReadPKeys(r.ctx, r.sa, port.LID)
	}
}

func (r *pairReader) findSiblings(e *pair.End) {
	if len(e.Ports) == 0 || e.Ports[0].NodeGUID == 0 {
		return
	}
	for _, port := range r.Fabric.Siblings(e.Ports[0].Port) {
		if !e.Has(port.GUID) {
			e.Siblings = append(e.Siblings, &pair.Port{Port: port})
		}
	}
}

func (r *pairReader) findClaimants() {
	r.IP.Owners = pair.PortsNamed(r.Fabric, r.Target.Hosts)
	r.IP.Claimants = map[sa.GUID]*subnet.Port{}
	for _, guid := range append([]sa.GUID{r.Target.GUID}, r.IP.Small.Claims...) {
		for _, port := range r.locate(guid) {
			r.IP.Claimants[guid] = port.Port
		}
	}
}

// ownPorts returns the ports of this host that are to be judged. If the target has an IP address, that is the port
// through which the route leaves. Otherwise they are the asking port, and this host's other ports that the SA lists.
func (r *pairReader) ownPorts() []*pair.Port {
	origin := r.sa.From
	if r.IP != nil && !r.IP.Sender.On(&origin.Port) {
		return r.locate(r.IP.Sender.GUID)
	}
	ports := r.locate(r.Fabric.From.GUID)
	if r.IP != nil {
		if r.IP.Sender.GUID != ports[0].GUID {
			ports[0].Alias = r.IP.Sender.GUID
		}
		return ports
	}
	for _, other := range origin.Others {
		if port := r.Fabric.Port(other.GID.GUID()); port != nil && port.GUID != ports[0].GUID {
			ports = append(ports, &pair.Port{Port: port})
		}
	}
	return ports
}

func (r *pairReader) find(e *pair.End) []*pair.Port {
	if e.GUID != 0 {
		return r.locate(e.GUID)
	}
	var ports []*pair.Port
	for _, port := range pair.PortsNamed(r.Fabric, e.Hosts) {
		isSame := func(have *pair.Port) bool { return have.GUID == port.GUID }
		if e.Name.Fits(port) && !slices.ContainsFunc(ports, isSame) {
			ports = append(ports, &pair.Port{Port: port})
		}
	}
	// Also look for the ports that the host had in the saved snapshot, since a port may have lost its description, or
	// the SA may not show descriptions. Skip a port whose description now names another host: its adapter has been
	// moved to that host.
	for _, old := range r.FormerPorts(e) {
		now := r.Fabric.Port(old.GUID)
		isNameless := now != nil && subnet.HostOf(now.Node) == ""
		if isNameless || now == nil && !r.Fabric.Shows(subnet.AllPorts) {
			ports = append(ports, r.locate(old.GUID)...)
		}
	}
	return ports
}

// locate returns the ports that a GUID stands for: one port if it is a port GUID or an alias GUID, or all ports of an
// adapter if it is a node GUID. It returns nil if no such port is found.
func (r *pairReader) locate(guid sa.GUID) []*pair.Port {
	if port := r.Fabric.Port(guid); port != nil {
		return []*pair.Port{{Port: port}}
	}
	// The asking port is not in the SA's node table. Either the SA refuses requests for tables, or the port is a
	// virtual function.
	if guid == r.Fabric.From.GUID {
		own := &r.sa.From.Port
		port := r.unlisted(guid)
		port.Number = own.Number
		if own.RateDoubt == "" {
			port.Link = subnet.NewLink(own.Link)
		}
		return []*pair.Port{{Port: port}}
	}
	var ports []*pair.Port
	for _, port := range r.Fabric.Ports {
		if port.NodeGUID == guid {
			ports = append(ports, &pair.Port{Port: port})
		}
	}
	if ports != nil || r.Fabric.Device(guid) != nil {
		return ports
	}
	if path, _ := r.path(r.Fabric.From.GUID, guid, 0); path != nil {
		return []*pair.Port{r.portBehind(path.ToLID, guid)}
	}
	if r.isHidden(guid) {
		return []*pair.Port{{Port: r.unlisted(guid), Hidden: true}}
	}
	return nil
}

// isHidden is for a port to which the asking port has no path. It reports whether that port is on the fabric all the
// same, which shows in its having joined the broadcast group of one of the asking port's partitions. It is false if the
// asking port is a full member of the default partition, from which the SA hides no port.
func (r *pairReader) isHidden(guid sa.GUID) bool {
	hasJoined := func(pkey sa.PKey) bool { return r.joined(pkey, guid) == subnet.Yes }
	return !r.Fabric.From.IsFull(sa.DefaultPKey) && slices.ContainsFunc(r.Fabric.OwnPKeys(), hasJoined)
}

// portBehind returns the port at the far end of a path record, given the record's destination LID and GUID. The GUID
// may be an alias, so the port is looked up by the LID, which in a path record is the port's base LID.
func (r *pairReader) portBehind(lid uint16, guid sa.GUID) *pair.Port {
	if port := r.PortAt(lid); port != nil {
		return &pair.Port{Port: port, Alias: guid}
	}
	port := r.unlisted(guid)
	// A port's path to itself has the port's own rate and MTU.
	if self, _ := r.path(guid, guid, 0); self != nil {
		port.Link.Rate = self.Rate
		port.MTU = self.MTU
	}
	return &pair.Port{Port: port}
}

// unlisted adds to the snapshot a port that is missing from the SA's tables, and returns the port.
func (r *pairReader) unlisted(guid sa.GUID) *subnet.Port {
	for _, port := range r.draft.Ports {
		if port.GUID == guid {
			return port
		}
	}
	port := &subnet.Port{GUID: guid}
	r.draft.Ports = append(r.draft.Ports, port)
	return port
}
