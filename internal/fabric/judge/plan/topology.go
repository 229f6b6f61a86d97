package plan

import (
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/source"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A Topology is a fabric, and the warnings about the file that it came from.
type Topology struct {
	*subnet.Model
	names    *expect.Names
	warnings []source.Remark

	hostNames   map[sa.GUID]string // the name of each port's host, keyed by the port's GUID
	byNodeGUID  map[sa.GUID]*subnet.Port
	switchLinks []*subnet.Cable // the cables between switches, slowest first
	// hasPlanes is true if some links between switches may be single planes of multi-plane XDR ports. Such links are
	// left out of switchLinks, because one plane does not tell the rate of the whole port.
	hasPlanes bool
}

// NewTopology builds a Topology from the model of a fabric. It indexes the ports by GUID, and sorts the cables between
// switches by rate.
func NewTopology(m *subnet.Model, warnings []source.Remark) *Topology {
	t := &Topology{
		Model:      m,
		names:      expect.NewNames(m),
		warnings:   warnings,
		hostNames:  make(map[sa.GUID]string, len(m.Ports)),
		byNodeGUID: make(map[sa.GUID]*subnet.Port, len(m.Ports)),
	}
	for _, port := range t.Ports {
		t.hostNames[port.GUID] = t.names.HostOf(port)
		t.byNodeGUID[port.NodeGUID] = port
	}
	isSwitch := func(end subnet.End) bool {
		device := t.Device(end.NodeGUID)
		return device != nil && device.Kind == subnet.Switch
	}
	for i, cable := range t.Cables {
		switch {
		case !isSwitch(cable.A) || !isSwitch(cable.B):
		case cable.Link.IsPlane():
			t.hasPlanes = true
		default:
			t.switchLinks = append(t.switchLinks, &t.Cables[i])
		}
	}
	slices.SortStableFunc(t.switchLinks, func(a, b *subnet.Cable) int { return a.Link.Rate.Rank() - b.Link.Rate.Rank() })
	return t
}

// doubtOfPorts returns a finding that says why the topology may lack some of the fabric's ports. It returns nil if the
// topology seems to have all of them.
func (t *Topology) doubtOfPorts() *finding.Finding {
	if doubt := t.Doubt(subnet.AllPorts); doubt != nil {
		return doubt
	}
	if len(t.Latecomers()) > 0 {
		return &finding.Finding{Message: "ports came up while the snapshot was taken", Hint: "save it again"}
	}
	return nil
}

func (t *Topology) isPartial() bool { return t.doubtOfPorts() != nil }

func (t *Topology) hidesSwitchLinks() bool {
	return t.isPartial() || !t.Shows(subnet.AllSwitches|subnet.Links|subnet.AllCables)
}

func (t *Topology) lostLanes(link, possible subnet.Link) bool {
	if possible.Width == 0 {
		return t.LostLanes(link)
	}
	return link.Below(possible) && link.Width < possible.Width
}

// comment returns the name of a port for a comment in partitions.conf, such as "gpu01 mlx5_0", or "" if the port is
// not in the topology.
func (t *Topology) comment(guid sa.GUID) string {
	if t == nil || t.Port(guid) == nil {
		return ""
	}
	port := t.Port(guid)
	name := expect.Port{Host: t.hostNames[guid], Adapter: t.names.AdapterOf(port), Number: port.Number}
	return name.String()
}
