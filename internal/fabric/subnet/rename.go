package subnet

import (
	"slices"
	"strings"

	"ipoib-agent/sa"
)

// WithNames returns a copy of the snapshot in which the names of a node name map, by node GUID, replace the
// descriptions. If a host's new name is one word, the adapter name from the old description is appended: "gpu01"
// turns "localhost mlx5_0" into "gpu01 mlx5_0". Save the original and not the copy, so that the file holds the
// descriptions that the fabric gave.
func (s *Snapshot) WithNames(names map[sa.GUID]string) *Snapshot {
	if s == nil || len(names) == 0 {
		return s
	}
	devices := map[sa.GUID]bool{}
	for _, d := range s.Devices {
		devices[d.NodeGUID] = true
	}
	rename := func(e *End) {
		name, mapped := names[e.NodeGUID]
		if !mapped {
			return
		}
		if !devices[e.NodeGUID] && !strings.Contains(name, " ") {
			name = strings.TrimSpace(name + " " + AdapterOf(e.Node))
		}
		e.Node = name
	}

	named := *s
	named.Ports = make([]*Port, len(s.Ports))
	for i, original := range s.Ports {
		port := *original
		rename(&port.End)
		rename(&port.Peer)
		_, port.Mapped = names[port.NodeGUID]
		if port.Mapped {
			port.OwnDescription = original.Node
		}
		named.Ports[i] = &port
	}
	named.Devices = slices.Clone(s.Devices)
	for i := range named.Devices {
		rename(&named.Devices[i].End)
	}
	named.Cables = slices.Clone(s.Cables)
	for i := range named.Cables {
		rename(&named.Cables[i].A)
		rename(&named.Cables[i].B)
	}
	named.Gaps = slices.Clone(s.Gaps)
	for i, gap := range named.Gaps {
		gap.At = slices.Clone(gap.At)
		gap.Nodes = slices.Clone(gap.Nodes)
		for n := range gap.At {
			rename(&gap.At[n])
			if len(gap.Nodes) == len(gap.At) {
				gap.Nodes[n] = gap.At[n].Node
			}
		}
		named.Gaps[i] = gap
	}
	return &named
}
