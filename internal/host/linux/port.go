package linux

import (
	"errors"
	"io/fs"
	"strconv"

	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

func (h *Host) portFolder(id mcast.PortID) *folder {
	return &folder{host: h, path: h.class("infiniband", id.Device, "ports", strconv.Itoa(id.Number))}
}

// Port reads a port's state from sysfs. Reading a file may cost a call to firmware, so Port skips the files that cannot
// matter, such as the rate of a port that is down.
func (h *Host) Port(id mcast.PortID) mcast.Port {
	f := h.portFolder(id)
	p := mcast.Port{PortID: id, LinkLayer: value(f, "link_layer", parseText)}
	if p.LinkLayer != mcast.InfiniBand {
		p.Unreadable = errorText(f.err)
		p.UnreadableHint = h.hintFor(f.err)
		return p
	}
	p.OmniPath = h.driverOf(id.Device) == hfi1
	p.Virtual = h.IsVirtual(id.Device)
	p.GID = value(f, "gids/0", parseGID)
	p.State = mcast.State(value(f, "state", parseState).number)
	if p.State > mcast.Down {
		p.LID = value(f, "lid", parseNumber[uint16])
		p.SMLID = value(f, "sm_lid", parseNumber[uint16])
		p.SMSL = value(f, "sm_sl", parseNumber[uint8])
	}
	if f.err != nil {
		p.Unreadable = errorText(f.err)
		p.UnreadableHint = h.hintFor(f.err)
		return p
	}

	// The agent can decide about a group without the files below, so an error in them does not make the port
	// unreadable.
	p.NVSwitchBridge = !p.Virtual && h.isNVSwitchBridge(id.Device)
	p.ManagementOnly = p.NVSwitchBridge || h.isPlane(id)
	if p.State <= mcast.Down {
		p.PhysState = value(f, "phys_state", parseState).name
		return p
	}
	r := value(f, "rate", parseRate)
	p.Gbps = r.gbps
	p.Link = r.link
	p.RateUnreadable = errorText(f.err)
	p.UnreadableHint = h.hintFor(f.err)
	p.RateDoubt = h.rateDoubt(&p)
	return p
}

// Inspect reads a port's PCIe links and its P_Key table. It stops reading the table once it has found each wanted P_Key
// with full membership, so it reads none of it if wanted is empty. If the port is a limited member of an interface's
// partition, Inspect also counts the IP neighbours that answer and those that do not.
func (h *Host) Inspect(id mcast.PortID, wanted []sa.PKey) host.Detail {
	d := host.Detail{PCIe: h.pcie(id.Device)}
	missing := make(map[sa.PKey]bool, len(wanted))
	for _, key := range wanted {
		missing[key.Full()] = true
	}
	f := h.portFolder(id)
	for slot := 0; len(missing) > 0; slot++ {
		key := value(f, "pkeys/"+strconv.Itoa(slot), parseNumber[sa.PKey])
		if f.err != nil {
			atEnd := slot > 0 && errors.Is(f.err, fs.ErrNotExist)
			if !atEnd {
				d.Unreadable = errorText(f.err)
			}
			break
		}
		d.PKeys = append(d.PKeys, key)
		delete(missing, key)
	}
	d.Peers = h.readPeers(id, d.PKeys)
	return d
}
