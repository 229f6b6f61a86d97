package host

import (
	"errors"
	"io/fs"
	"strconv"

	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

func (h *Linux) portFolder(id mcast.PortID) *folder {
	return &folder{host: h, path: h.class("infiniband", id.Device, "ports", strconv.Itoa(id.Number))}
}

// Port reads a port's state. Each file may cost a call to firmware, so it stops
// as soon as the rest cannot matter.
func (h *Linux) Port(id mcast.PortID) mcast.Port {
	f := h.portFolder(id)
	p := mcast.Port{PortID: id, LinkLayer: value(f, "link_layer", parseText)}
	if p.LinkLayer != mcast.InfiniBand {
		p.Unreadable, p.UnreadableHint = errorText(f.err), h.hintFor(f.err)
		return p
	}
	p.OmniPath = h.isOmniPath(id.Device)
	p.Virtual = h.isVirtual(id.Device)
	p.GID = value(f, "gids/0", parseGID)
	p.State = mcast.State(value(f, "state", parseState).number)
	if p.State > mcast.Down {
		p.LID = value(f, "lid", parseNumber[uint16])
		p.SMLID = value(f, "sm_lid", parseNumber[uint16])
		p.SMSL = value(f, "sm_sl", parseNumber[uint8])
	}
	if f.err != nil {
		p.Unreadable, p.UnreadableHint = errorText(f.err), h.hintFor(f.err)
		return p
	}

	// A decision can do without the rest.
	p.ManagementOnly = h.isManagementOnly(id)
	if p.State <= mcast.Down {
		p.PhysState = value(f, "phys_state", parseState).name
		return p
	}
	r := value(f, "rate", parseRate)
	p.Gbps, p.Link, p.RateUnreadable = r.gbps, r.link, errorText(f.err)
	p.UnreadableHint, p.RateDoubt = h.hintFor(f.err), h.rateDoubt(&p)
	return p
}

// Inspect reads a port's PCIe links, and its P_Key table until each wanted key
// has been found with full membership.
func (h *Linux) Inspect(id mcast.PortID, wanted []sa.PKey) Detail {
	d := Detail{PCIe: h.pcie(id.Device)}
	missing := make(map[sa.PKey]bool, len(wanted))
	for _, key := range wanted {
		missing[key.Full()] = true
	}
	f := h.portFolder(id)
	for slot := 0; len(missing) > 0; slot++ {
		key := value(f, "pkeys/"+strconv.Itoa(slot), parseNumber[sa.PKey])
		if f.err != nil {
			if atEnd := slot > 0 && errors.Is(f.err, fs.ErrNotExist); !atEnd {
				d.Unreadable = errorText(f.err)
			}
			break
		}
		d.PKeys = append(d.PKeys, key)
		delete(missing, key)
	}
	return d
}
