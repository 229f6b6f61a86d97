package trace

import (
	"errors"
	"slices"

	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A pairReader queries the SA through one local port, and fills in the pair.Facts about two hosts.
type pairReader struct {
	*pair.Facts
	*asker

	draft   *subnet.Snapshot
	answers sheet
	aliases map[*pair.Port][]sa.GUID
}

// read fills in the facts. It first asks about groups and who has joined them, which OpenSM never logs. It then asks
// for paths, the most important first, because OpenSM may log those queries and their number is limited.
func (r *pairReader) read(names map[sa.GUID]string) {
	snapshot, err := r.readTopology()
	r.draft = snapshot.WithNames(names)
	r.answers = sheet{}
	r.publish()
	r.failure = err
	if len(snapshot.Gaps) > 0 && snapshot.Gaps[0].Kind == subnet.NoAnswer {
		r.Failure = errors.New(snapshot.Gaps[0].Cause)
		return
	}

	r.learnLIDs(r.Fabric)
	r.findEnds()
	switch {
	case len(r.Source.Ports) == 0:
	case len(r.Target.Ports) > 0:
		r.askPartitions()
	case r.IP != nil:
		// The peer's port was not found. This host's own port is still asked about, since it may have the fault.
		r.askGroup(r.PKey)
		r.publish()
		r.askJoins([]*pair.Partition{newPartition(r.PKey)})
	}
	r.publish()
	r.Failure = r.failure
}

// readTopology reads the fabric's ports, switches and cables. If IPv6 neighbour discovery got no answer, it also reads
// all multicast groups, and asks whether the next hop's solicited-node group exists, because the fabric may have run
// out of multicast LIDs.
func (r *pairReader) readTopology() (*subnet.Snapshot, error) {
	ip := r.IP
	if ip == nil || !ip.NextHop().Is6() || ip.Small.Sent == 0 || ip.Small.Answered || ip.Small.Neighbour.GUID != 0 {
		return live.ReadTopology(r.ctx, r.sa)
	}
	snapshot, err := live.ReadOn(r.ctx, r.sa, live.Options{Needs: func(*subnet.Model) []subnet.Need { return nil }})
	if err == nil && snapshot.Multicast != nil {
		ip.Solicited = r.hasSolicitedNodeGroup()
	}
	return snapshot, err
}

// publish replaces r.Fabric with a new model that includes the SA's answers so far. The old model is not updated,
// because a model must never change.
func (r *pairReader) publish() {
	r.Fabric = subnet.NewModel(r.answers.addTo(r.draft))
}

// entry returns the record in which the SA's answers about a port in a partition are collected.
func (r *pairReader) entry(port *pair.Port, pkey sa.PKey) *subnet.Member {
	return r.answers.entry(r.Fabric, port.GUID, pkey)
}

func (r *pairReader) bothEnds() []*pair.Port { return slices.Concat(r.Source.Ports, r.Target.Ports) }

func newPartition(pkey sa.PKey) *pair.Partition {
	return &pair.Partition{PKey: pkey, JoinedAs: map[sa.GUID]sa.GUID{}}
}
