package subnet

import (
	"slices"

	"ipoib-agent/sa"
)

// WithoutKey returns a copy of the snapshot that lacks what only the SA's key shows: the
// ports' P_Key tables and M_Keys, and who else is a limited member beside the viewpoint.
func (s *Snapshot) WithoutKey() *Snapshot {
	open := *s
	open.From.Keyed = false
	open.From.DefaultKey = false
	open.Foreign = nil

	open.Ports = make([]*Port, len(s.Ports))
	for i, original := range s.Ports {
		port := *original
		port.PKeys = nil
		port.Guarded = Unknown
		open.Ports[i] = &port
	}

	open.Partitions = slices.Clone(s.Partitions)
	for i, original := range s.Partitions {
		if s.From.IsFull(original.PKey) || original.PKey == sa.DefaultPKey {
			continue
		}
		p := *original
		p.Members = slices.DeleteFunc(slices.Clone(p.Members), func(member Member) bool {
			return member.Full != Yes && member.GUID != s.From.GUID
		})
		open.Partitions[i] = &p
	}
	return &open
}
