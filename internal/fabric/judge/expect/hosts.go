package expect

import (
	"cmp"
	"fmt"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/ipoib"
)

// judgeHosts checks that each host of the expect file is on the fabric, has all the ports that the file demands, and
// has no port that is slower than its min_port_rate.
func (j *judge) judgeHosts() {
	racks := &racks{layout: j.layout, entries: map[*expectfile.Hosts]*entryIndex{}}
	for _, h := range j.hosts {
		if h.inFile && h.State == Found {
			j.judgeMissingPorts(h, racks)
			j.judgeRates(h)
		}
	}
	// Hosts that lack only some ports are judged before absent hosts, because their missing ports are the best evidence
	// of which leaf switch is down.
	for _, h := range j.hosts {
		if h.inFile && h.State != Found {
			j.judgeAbsent(h, h.mayBeOff())
		}
	}
}

// judgeAbsent reports a host that was not found. If its absence is not certain, it reports the host as unjudged and
// returns the reason; otherwise it returns nil. If mayBeOff is true, the host is allowed to be absent, so nothing is
// reported if it is certainly not on this subnet.
func (j *judge) judgeAbsent(h *host, mayBeOff bool) *Doubt {
	doubt := h.Doubt
	if mayBeOff && (doubt == nil || doubt == j.names.elsewhere) {
		return nil
	}
	doubt = cmp.Or(doubt, j.unsteady)
	if doubt != nil {
		j.addHost(j.unjudged(Absent, 0, doubt), h, !mayBeOff)
		return doubt
	}
	lastSeen := j.names.LastSeen(h.Host)
	var d *draft
	leaf := j.deadLeafOf(lastSeen)
	switch {
	case leaf != nil:
		d = j.behindDeadLeaf(Absent, *leaf)
	case lastSeen == nil && j.mayHangOnMissingLeaf(h):
		d = j.unmet(cause{code: Absent, detail: "leaf"}, j.wordAbsentWithLeaf)
		j.shortage.leafOfAbsent = d
	default:
		d = j.unmet(cause{code: Absent}, wordAbsent)
	}
	j.addHost(d, h, true, lastSeen...)
	return nil
}

func wordAbsent(d *draft) (message, hint string) {
	return hostSubject(d, "is", "are") + " not on the fabric" + wordLastSeen(d.missing), finding.PowerOrCable
}

func (j *judge) wordAbsentWithLeaf(d *draft) (message, hint string) {
	if d.also == nil {
		return wordAbsent(d)
	}
	return hostSubject(d, "is", "are") + " not on the fabric, and a leaf switch is missing too" + j.wordAbsorbed(d),
		lookAtTheSwitch
}

// wordLastSeen returns a suffix for a message that says at which switch ports the missing ports were last seen. It
// returns "" if no such switch port is known, or if there are too many to list.
func wordLastSeen(missing []Port) string {
	var places []string
	for _, port := range missing {
		if port.SwitchPort != 0 {
			places = append(places, port.switchPort())
		}
	}
	if len(places) == 0 || len(places) > fewPorts {
		return ""
	}
	return ", last seen at " + and(places)
}

// deadLeafOf returns the first of the lost ports if all of them were on one switch, and that switch is certainly gone
// too. The caller takes the switch's name from that port. Otherwise it returns nil.
func (j *judge) deadLeafOf(lost []Port) *Port {
	if len(lost) == 0 || !j.model.Shows(subnet.AllSwitches) {
		return nil
	}
	for _, port := range lost {
		if port.SwitchGUID != lost[0].SwitchGUID {
			return nil
		}
	}
	if guid := ipoib.GUIDOf(lost[0].SwitchGUID); guid == 0 || j.model.Device(guid) != nil {
		return nil
	}
	return &lost[0]
}

const lookAtTheSwitch = "look at the switch's power, and at its links to the other switches"

// behindDeadLeaf returns the draft entry for the hosts that have lost ports because one leaf switch is gone. The
// argument was is one of those ports, as it was last seen.
func (j *judge) behindDeadLeaf(code string, was Port) *draft {
	d := j.unmet(cause{code: code, detail: was.SwitchGUID}, func(d *draft) (string, string) {
		loss := hostSubject(d, "is", "are") + " not on the fabric"
		if code == PortMissing {
			loss = hostSubject(d, "lacks", "lack") + " " + wordAdapters(d.missing)
		}
		return fmt.Sprintf("the switch %s is gone, so %s%s", was.Switch, loss, j.wordAbsorbed(d)), lookAtTheSwitch
	})
	j.shortage.blame(was.SwitchGUID, 1, d)
	return d
}

func (j *judge) judgeRates(h *host) {
	if h.entry == nil || h.entry.MinPortRate == 0 {
		return
	}
	least := h.entry.MinPortRate
	for _, port := range h.Ports {
		if !port.Link.Rate.Known() {
			j.addPort(j.unjudged(PortSlow, 0, j.doubtOfRate()), port)
		}
		if !port.Link.Rate.Below(least) {
			continue
		}
		hint := finding.Replug
		if port.Possible.Rate.Below(least) {
			hint = fmt.Sprintf("the two ends of the link allow only %v: look at the adapter, the cable and "+
				"the settings of the switch port, or lower min_port_rate", port.Possible)
		}
		c := cause{code: PortSlow, detail: fmt.Sprint(port.Link, least, hint)}
		j.slow[port] = j.unmet(c, func(d *draft) (string, string) {
			return fmt.Sprintf("%s at %v (%v), below the %v that is expected",
				j.subject(d, "runs", "run"), port.Link, port.Link.Rate, least), hint
		})
		j.addPort(j.slow[port], port)
	}
}

var unknownRate = &Doubt{
	Reason:  MayBeHidden,
	Message: "the source gives no rate that is known, or only that of one plane",
	Hint:    "run `ibstat` there",
}

func (j *judge) doubtOfRate() *Doubt {
	return cmp.Or(doubtOf(j.model.Doubt(subnet.Links)), unknownRate)
}
