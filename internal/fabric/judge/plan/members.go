package plan

import (
	"fmt"

	"ipoib-agent/sa"
)

// findMembers sets part.members to the ports of the topology that partitions.conf puts into the partition, and
// part.absent to the listed GUIDs that the topology lacks.
func (p *Plan) findMembers(part *partition) error {
	part.partial = p.fabric.isPartial()
	if part.HasAllAdapters() {
		part.members = p.fabric.All()
		if p.fabric.Port(0) == nil { // a topology without GUIDs cannot tell who is absent
			_, part.absent = p.fabric.Select(part.GUIDs())
		}
		return nil
	}
	guids := part.GUIDs()
	if part.HasSelf() {
		sm, note := p.self()
		if sm != 0 {
			guids = append(guids, sm)
		}
		if note != "" {
			part.notes = append(part.notes, note)
		}
	}
	part.members, part.absent = p.fabric.Select(guids)
	if port := p.fabric.Port(0); port != nil && len(part.members.Ports)+len(part.absent) > 0 {
		return fmt.Errorf("partition %q lists ports by GUID, but the topology gives none for %q: "+
			"run a newer ibnetdiscover", part.Name, port.Node)
	}
	p.noteNodeGUID(part)
	return nil
}

// self returns the port that the keyword SELF of partitions.conf stands for, or 0 if that is not known. It may also
// return a note for the report that says how the port was chosen.
func (p *Plan) self() (sa.GUID, string) {
	sm := p.opts.SMPort
	origin := p.fabric.From.GUID
	master := p.fabric.Master()
	switch {
	case master != nil && sm == master.GUID:
		return sm, fmt.Sprintf("SELF is %v, the port of the master SM; "+
			"to check the file of a standby, give --sm-port", sm)
	case sm != 0:
		return sm, ""
	case origin != 0 && !p.fabric.IsFromSA():
		return origin, fmt.Sprintf("SELF is taken to be %v, where ibnetdiscover ran; "+
			"if the SM runs elsewhere, give --sm-port", origin)
	}
	return 0, "SELF is not counted, as the topology does not show the SM's port; give --sm-port"
}

// noteNodeGUID adds a note if partitions.conf lists an adapter's node GUID where OpenSM needs a port GUID. That is the
// usual reason why a listed GUID is not found although its host is up.
func (p *Plan) noteNodeGUID(part *partition) {
	for _, guid := range part.absent {
		if port := p.fabric.byNodeGUID[guid]; port != nil {
			part.notes = append(part.notes, fmt.Sprintf("%v is the node GUID of %q, and OpenSM wants a port GUID: "+
				"that of its port %d is %v", guid, port.Node, port.Number, port.GUID))
			return
		}
	}
}

func (part *partition) absentGUIDs() (guids []string) {
	for _, guid := range part.absent {
		guids = append(guids, guid.String())
	}
	return guids
}
