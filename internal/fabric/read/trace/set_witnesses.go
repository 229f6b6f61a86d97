package trace

import (
	"slices"

	"ipoib-agent/internal/fabric/hostset"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/ib/record"
	"ipoib-agent/sa"
)

// One table has the paths from one port to all others. If that port is a full member, the
// table stands for the paths of all pairs in its partition. The questions in this file
// name no P_Key, so OpenSM logs nothing when a path is not found.

// mostWitnesses has room for a partition on each rail, and some more.
const mostWitnesses = 16

func (r *setReader) witnessOf(pkey sa.PKey) *hostset.Witness {
	for i, witness := range r.witnesses {
		if witness.PKey == pkey {
			return &r.witnesses[i]
		}
	}
	return nil
}

func (r *setReader) isReached(port *hostset.Port) bool {
	return slices.ContainsFunc(r.witnesses, func(w hostset.Witness) bool { return w.Reaches[port.GUID] })
}

// pickWitnesses is for a reader with the SA's key. It knows every membership, and needs
// witnesses only to see that each port has a route.
func (r *setReader) pickWitnesses() {
	fullMembers := map[sa.PKey]*hostset.Port{}
	for _, port := range slices.Backward(r.set.Ports) {
		for _, key := range r.fabric.Table(port.GUID) {
			if key == key.Full() && key.Base() != 0 && (r.PKey == 0 || r.PKey == key) {
				fullMembers[key] = port
			}
		}
	}
	for _, port := range r.set.Ports {
		for _, key := range r.fabric.Table(port.GUID) {
			if full := fullMembers[key.Full()]; full != nil && !r.isReached(port) {
				r.addWitness(full, key.Full())
			}
		}
	}
}

// seekWitnesses finds the partitions of the set, and a full member of each, by asking for paths without a P_Key:
// the SA then names a partition in its answer. It asks for a few paths within each rail, then for some between
// hosts of different kinds, and last for one from each port that no witness reaches yet.
func (r *setReader) seekWitnesses() {
	const pairsPerRail, mostEnvoys = 3, 32
	var envoys []*hostset.Port // the ports of one host of each kind
	for _, kind := range r.set.Kinds {
		for _, rail := range kind.Rails {
			some := spread(rail.Ports, pairsPerRail+1)
			for i := 1; i < len(some); i++ {
				r.tryPair(some[i-1], some[i])
			}
		}
		envoys = append(envoys, kind.Hosts[0].Ports...)
	}
	envoys = envoys[:min(len(envoys), mostEnvoys)]
	for i, from := range envoys {
		for _, to := range envoys[:i] {
			if from.Host != to.Host {
				r.tryPair(from, to)
			}
		}
	}
	for i, port := range r.set.Ports {
		next := r.set.Ports[(i+1)%len(r.set.Ports)]
		if port != next && !r.isReached(port) {
			r.tryPair(port, next)
		}
	}
}

func (r *setReader) tryPair(from, to *hostset.Port) {
	if path, _ := r.path(from.GUID, to.GUID, 0); path != nil {
		r.learnFrom(*path, from, to)
	}
}

// learnFrom enters what a path shows. Both ends are members of its partition. The path has
// the source's form of the P_Key, so if that is the limited one, the other end is a full member.
func (r *setReader) learnFrom(path record.Path, from, to *hostset.Port) {
	pkey := path.PKey.Full()
	full := from
	if path.PKey != pkey {
		full = to
		r.entry(from, pkey).Full = subnet.No
	}
	r.entry(from, pkey).Member = subnet.Yes
	r.entry(to, pkey).Member = subnet.Yes
	r.entry(full, pkey).Full = subnet.Yes
	if r.PKey == 0 || r.PKey == pkey {
		r.addWitness(full, pkey)
	}
}

// pathsFrom returns the paths from a port, at least those to the set. For a small set on a
// large fabric, single questions cost the SM less than the table. But without the key, only
// the table tells how large a partition is.
func (r *setReader) pathsFrom(source *hostset.Port) []record.Path {
	const recordsPerQuestion = 32
	var paths []record.Path
	if !r.sa.Keyed || recordsPerQuestion*len(r.set.Ports) > len(r.fabric.Ports) {
		paths, r.failure = query.Read(r.ctx, r.sa, record.Paths(record.Path{From: r.sa.GID(source.GUID)}))
		return paths
	}
	for _, port := range r.set.Ports {
		if path, _ := r.path(source.GUID, port.GUID, 0); path != nil {
			paths = append(paths, *path)
		}
	}
	return paths
}

// addWitness reads the paths from a full member, unless its partition has a witness.
func (r *setReader) addWitness(full *hostset.Port, pkey sa.PKey) {
	if r.failure != nil || r.witnessOf(pkey) != nil || len(r.witnesses) == mostWitnesses {
		return
	}
	paths := r.pathsFrom(full)
	if r.failure != nil {
		return
	}
	witness := hostset.Witness{Port: full.GUID, PKey: pkey, Reaches: make(map[sa.GUID]bool, len(paths))}
	byPort := make(map[sa.GUID]record.Path, len(paths))
	for _, path := range paths {
		witness.Reaches[path.To.GUID()] = true
		byPort[path.To.GUID()] = path
		if path.PKey.Full() == pkey {
			witness.Members++
		}
	}
	r.witnesses = append(r.witnesses, witness)
	if r.sa.Keyed {
		return
	}
	for _, port := range r.set.Ports {
		if path, found := byPort[port.GUID]; found {
			r.learnFrom(path, full, port)
		}
	}
}
