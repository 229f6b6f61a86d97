package subnet

import (
	"errors"
	"fmt"
	"slices"

	"ipoib-agent/internal/base/text"
	"ipoib-agent/sa"
)

// A snapshot's file may come from anyone. The checks in this file keep a crafted snapshot from making the code that
// judges it panic, run for minutes, report OK for an empty fabric, or print terminal control characters.

const (
	maxPartitions = 8192

	// maxPairs limits two products: ports times partitions, and ports times gaps (Snapshot.Gaps). Judging a snapshot
	// may visit each such pair. A large site has 10,000 ports and 500 partitions, which make 5,000,000 pairs.
	maxPairs = 20_000_000

	// maxSlotsByPartitions limits the number of P_Key slots times the number of partitions, because checking one port
	// for one partition may scan the port's whole P_Key table.
	maxSlotsByPartitions = 2_000_000_000

	// maxNameBytes limits the length of a name. A node description has 64 bytes, and each byte may be written as an
	// escape sequence of four characters.
	maxNameBytes = 1024
	// maxCauseBytes limits the length of Gap.Cause. That is an error message, which may include a long file path.
	maxCauseBytes = 8192
)

// CheckSize returns an error if snapshots that are to be judged together have so many ports and partitions that
// judging them would take too long. The error's text is a phrase that the caller puts after the word "has".
func CheckSize(snapshots ...*Snapshot) error {
	var ports, slots, gaps int
	pkeys := map[sa.PKey]bool{}
	for _, s := range snapshots {
		ports = max(ports, len(s.Ports))
		gaps = max(gaps, len(s.Gaps))
		for _, p := range slices.Concat(s.Partitions, s.Foreign) {
			pkeys[p.PKey.Full()] = true
		}
		ownSlots := 0
		for _, port := range s.Ports {
			ownSlots += len(port.PKeys)
			for _, pkey := range port.PKeys {
				pkeys[pkey.Full()] = true
			}
		}
		slots = max(slots, ownSlots)
	}
	partitions := len(pkeys)
	switch {
	case partitions > maxPartitions:
		return fmt.Errorf("more than the limit of %s partitions", text.Thousands(maxPartitions))
	case ports*partitions > maxPairs:
		return fmt.Errorf("%s ports and %s partitions, and the limit for their product is %s",
			text.Thousands(ports), text.Thousands(partitions), text.Thousands(maxPairs))
	case ports*gaps > maxPairs:
		return fmt.Errorf("%s ports and %s gaps, and the limit for their product is %s",
			text.Thousands(ports), text.Thousands(gaps), text.Thousands(maxPairs))
	case slots*partitions > maxSlotsByPartitions:
		return fmt.Errorf("%s slots of P_Key tables and %s partitions, and the limit for their product is %s",
			text.Thousands(slots), text.Thousands(partitions), text.Thousands(maxSlotsByPartitions))
	}
	return nil
}

// checkParts returns an error if a part of the snapshot is missing, if a port or a partition is there twice, or if a
// partition has a member that is not among the snapshot's ports.
func (s *Snapshot) checkParts() error {
	partitions := slices.Concat(s.Partitions, s.Foreign)
	if !s.IsFromSA() || len(s.Partitions) == 0 || slices.Contains(s.Ports, nil) || slices.Contains(partitions, nil) {
		return errors.New("a part of it is missing")
	}
	if slices.ContainsFunc(s.Cables, func(c Cable) bool { return c.A == End{} }) {
		return errors.New("it has a cable with no end")
	}
	ports := make(map[sa.GUID]bool, len(s.Ports))
	for i, port := range s.Ports {
		if ports[port.GUID] {
			return fmt.Errorf(`item %s of "ports" has the GUID of an earlier one`, text.Thousands(i+1))
		}
		ports[port.GUID] = true
	}
	pkeys := map[sa.PKey]bool{}
	for _, p := range partitions {
		if pkeys[p.PKey] {
			return fmt.Errorf("it has partition %v twice", p.PKey)
		}
		pkeys[p.PKey] = true
		isStranger := func(m Member) bool { return !ports[m.GUID] }
		if slices.ContainsFunc(p.Members, isStranger) || slices.ContainsFunc(p.Spot, isStranger) {
			return fmt.Errorf("a member of %v is not among its ports", p.PKey)
		}
	}
	for _, p := range s.Partitions {
		tellsOfGroup := p.Group != nil || p.NoGroup
		tellsOfMembers := p.Members != nil || p.OnlyJoined || p.NoGroup
		if len(s.Gaps) == 0 && (!tellsOfGroup || !tellsOfMembers) {
			return fmt.Errorf("a part of partition %v is missing", p.PKey)
		}
	}
	return nil
}

// cleanTexts makes every text safe to print, and refuses one that is absurdly long.
func (s *Snapshot) cleanTexts() error {
	for _, name := range s.names() {
		*name = text.Clean(*name)
		if len(*name) > maxNameBytes {
			return fmt.Errorf("it has a name longer than the limit of %s bytes", text.Thousands(maxNameBytes))
		}
	}
	for i := range s.Gaps {
		gap := &s.Gaps[i]
		gap.Cause = text.Clean(gap.Cause)
		if len(gap.Cause) > maxCauseBytes {
			return fmt.Errorf("it has a message longer than the limit of %s bytes", text.Thousands(maxCauseBytes))
		}
	}
	if s.Multicast != nil {
		for kind := range s.Multicast.Groups {
			if len(kind) > maxNameBytes || text.Clean(string(kind)) != string(kind) {
				return errors.New("it has a kind of multicast group that makes no sense")
			}
		}
	}
	return nil
}

// names returns pointers to the snapshot's short strings, such as node descriptions, so that they can be checked and
// made safe to print.
func (s *Snapshot) names() []*string {
	names := []*string{&s.From.Device}
	for i := range s.From.Elsewhere {
		names = append(names, &s.From.Elsewhere[i])
	}
	for _, port := range s.Ports {
		names = append(names, &port.Node, &port.Peer.Node)
	}
	for i := range s.Devices {
		names = append(names, &s.Devices[i].Node, (*string)(&s.Devices[i].Kind))
	}
	for i := range s.Cables {
		names = append(names, &s.Cables[i].A.Node, &s.Cables[i].B.Node)
	}
	for i := range s.Managers {
		names = append(names, (*string)(&s.Managers[i].State))
	}
	for i := range s.Gaps {
		gap := &s.Gaps[i]
		names = append(names, (*string)(&gap.Kind))
		for n := range gap.Nodes {
			names = append(names, &gap.Nodes[n])
		}
		for n := range gap.At {
			names = append(names, &gap.At[n].Node)
		}
	}
	return names
}
