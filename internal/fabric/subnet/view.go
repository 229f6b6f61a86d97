package subnet

import (
	"slices"
	"strings"

	"ipoib-agent/sa"
)

// A view caches what a snapshot's gaps hide, so that the Model's methods need not scan the gaps on every call.
type view struct {
	hidden Topic // the fabric-wide topics on which the snapshot lacks complete information

	// spoilt has an entry for each port that left while the snapshot was read, was still being set up, or shared its
	// LID with another port. The value says which answers about that port cannot be trusted.
	spoilt   map[sa.GUID]Topic
	cameLate map[Socket]bool // the ports that came up after the SA's table of nodes was read

	allHaveTables bool // the P_Key table of each port in the snapshot is known

	uncabled           map[Socket]bool // the switch ports that are up but whose cable the snapshot lacks
	hidesUnknownCables bool            // some switch ports have no visible cable, but it is not known which
}

func (m *Model) readGaps() {
	m.spoilt = map[sa.GUID]Topic{}
	m.cameLate = map[Socket]bool{}
	m.uncabled = map[Socket]bool{}
	for _, gap := range slices.Concat(m.Gaps, m.impliedGaps()) {
		switch gap.Kind {
		case HiddenCables:
			m.readHiddenCables(gap)
			continue
		case PortsCame:
			for _, end := range gap.At {
				m.cameLate[end.Socket()] = true
			}
		case PortsLeft, PortsStarting, SharedLID:
			for _, port := range m.portsOfGap(gap) {
				m.spoilt[port.GUID] |= gap.hides()
			}
		}
		if gap.PKey == 0 {
			m.hidden |= gap.hides()
		}
	}
	m.allHaveTables = !slices.ContainsFunc(m.Ports, func(port *Port) bool { return m.tableOf(port.GUID, port) == nil })
	if !m.allHaveTables {
		m.hidden |= AllTables
	}
}

// readHiddenCables records the switch ports that are up but have no visible cable. It marks the list of cables between
// switches (AllCables) as incomplete, unless all those ports are known and are on one switch. A hidden cable between
// two switches would leave such a port on both.
func (m *Model) readHiddenCables(gap Gap) {
	for _, end := range gap.At {
		m.uncabled[end.Socket()] = true
	}
	m.hidesUnknownCables = len(gap.At) < gap.Count
	switches := map[sa.GUID]bool{}
	for _, end := range gap.At {
		switches[end.NodeGUID] = true
	}
	if m.hidesUnknownCables || len(switches) > 1 {
		m.hidden |= AllCables
	}
}

// portsOfGap returns the ports that a gap concerns. It finds them by Gap.At or, if the gap lacks that, by their
// node descriptions.
func (m *Model) portsOfGap(gap Gap) []*Port {
	sockets := map[Socket]bool{}
	for _, end := range gap.At {
		sockets[end.Socket()] = true
	}
	descriptions := map[string]bool{}
	if gap.At == nil {
		for _, node := range gap.Nodes {
			descriptions[node] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(m.Ports), func(port *Port) bool {
		return !sockets[port.Socket()] && !descriptions[port.Node]
	})
}

// impliedGaps returns the gaps that follow from where the snapshot was taken, even if no request failed. For example,
// the SA hides some ports from a limited member of the default partition.
func (m *Model) impliedGaps() []Gap {
	if !m.IsFromSA() {
		return []Gap{{Kind: TopologyOnly}}
	}
	var gaps []Gap
	// The SA shows the asking port only the ports that it can talk to. Every port is in the default partition, so
	// only a full member of that partition is sure to see all ports.
	if !m.From.IsFull(sa.DefaultPKey) {
		gaps = append(gaps, Gap{Kind: fewPorts})
	}
	if !m.From.Keyed {
		gaps = append(gaps, Gap{Kind: noKey})
	}
	if len(m.From.Elsewhere) > 0 {
		gaps = append(gaps, Gap{Kind: OtherSubnet, Cause: strings.Join(m.From.Elsewhere, ", ")})
	}
	return gaps
}

// gapsOf derives the gaps of one partition that are not recorded in the snapshot. First comes a gap if only the ports
// that have joined the group were listed, and then one if the asking port is not a full member.
func (m *Model) gapsOf(pkey sa.PKey) []Gap {
	if pkey == 0 || !m.IsFromSA() {
		return nil
	}
	var gaps []Gap
	p := m.stored[pkey]
	switch {
	case p == nil || !p.OnlyJoined:
	case m.From.IsIn(pkey):
		gaps = append(gaps, Gap{Kind: OnlyJoined, PKey: pkey})
	default:
		gaps = append(gaps, Gap{Kind: onlyExpected, PKey: pkey})
	}
	switch {
	case m.From.IsFull(pkey):
	case m.From.IsIn(pkey) || pkey == sa.DefaultPKey:
		gaps = append(gaps, Gap{Kind: LimitedView, PKey: pkey})
	default:
		gaps = append(gaps, Gap{Kind: NotAMember, PKey: pkey})
	}
	return gaps
}

// has reports whether a gap of one of these kinds was recorded while the fabric was read.
func (m *Model) has(kinds ...GapKind) bool {
	return slices.ContainsFunc(m.Gaps, func(g Gap) bool { return slices.Contains(kinds, g.Kind) })
}
