package plan

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"slices"

	"ipoib-agent/internal/base/source"
	"ipoib-agent/internal/fabric/read/ibnetdiscover"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A Topology is a fabric, and the warnings about the file that it came from.
type Topology struct {
	*subnet.Model
	warnings []source.Remark

	byNodeGUID  map[sa.GUID]*subnet.Port
	switchLinks []*subnet.Cable // slowest first
	hasPlanes   bool            // some links between switches are single planes, and not in switchLinks
}

// ReadTopology reads a saved snapshot, or the output of ibnetdiscover. Errors and
// warnings call it name.
func ReadTopology(name string, r io.Reader) (*Topology, error) {
	const (
		limitMiB = 256 // of both readers; here, a file that is too large still fails at once
		padding  = "\ufeff\xff\xfe\x00 \t\r\n"
	)
	in := bufio.NewReader(source.Limit(r, limitMiB))
	start, _ := in.Peek(in.Size()) // the reader meets an error again
	if !bytes.HasPrefix(bytes.TrimLeft(start, padding), []byte("{")) {
		snapshot, warnings, err := ibnetdiscover.Parse(name, in)
		if err != nil {
			return nil, err
		}
		return newTopology(snapshot, warnings), nil
	}
	snapshot, err := subnet.Load(name, in)
	if err != nil {
		return nil, err
	}
	if !snapshot.KnowsPorts() {
		return nil, fmt.Errorf("%s has no ports, since the SA did not list them: give the output of ibnetdiscover", name)
	}
	return newTopology(snapshot, nil), nil
}

func newTopology(snapshot *subnet.Snapshot, warnings []source.Remark) *Topology {
	t := &Topology{Model: subnet.NewModel(snapshot), warnings: warnings, byNodeGUID: make(map[sa.GUID]*subnet.Port, len(snapshot.Ports))}
	for _, port := range t.Ports {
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

// IsPartial reports whether the fabric may have ports that the topology lacks.
func (t *Topology) IsPartial() bool { return !t.ShowsAllPorts() || t.Lacks(subnet.PortsCame) }

func (t *Topology) isFromSA() bool { return t.From.Device != "" }

func (t *Topology) hidesSwitchLinks() bool {
	return t.IsPartial() || !t.KnowsLinks() || t.Lacks(subnet.HiddenSwitches, subnet.HiddenCables)
}

func (t *Topology) lostLanes(link, possible subnet.Link) bool {
	if possible.Width == 0 {
		return t.LostLanes(link)
	}
	return link.Below(possible) && link.Width < possible.Width
}
