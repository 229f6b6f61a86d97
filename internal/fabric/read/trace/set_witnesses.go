package trace

import (
	"slices"

	"ipoib-agent/internal/fabric/hostset"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/ib/record"
	"ipoib-agent/sa"
)

// One PathRecord query returns the paths from one port to all others. A full member should reach every member of its
// partition, so its paths are checked instead of those of every pair. Such a port is called a witness. The queries in
// this file name no P_Key, so OpenSM logs nothing when a path is not found.

// mostWitnesses limits how many full members have their paths read, at one per partition. It is enough for a fabric
// with a separate partition on each rail, and a few more.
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

// pickWitnesses is for a run with the SA's key. For each port of the set to which no path is known yet, it reads the
// paths from a full member of one of that port's partitions. The key already shows every membership, so the paths serve
// only to check that each port has a route.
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

// seekWitnesses finds, without the SA's key, the partitions of the set and a full member (a witness) of each. It asks
// for paths without a P_Key, and the SA names a partition in each answer. It asks for a few paths between same-named
// adapters of similar hosts, then for some between hosts of different types (hostset.Kind), and last for one from each
// port to which no witness has a path yet.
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

// learnFrom records the memberships that a path proves. Both ends are members of the path's partition. The path has the
// P_Key as its source holds it, so if that is the limited form, the destination must be a full member. If the question
// covers the partition, it then passes the end that is a full member to addWitness.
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

// pathsFrom returns the paths from a port, at least those to the ports of the set. For a small set on a large fabric,
// one query per port costs the SM less than one query for the paths to all ports. But without the SA's key it always
// asks for all paths, since only they tell how large a partition is.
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

// addWitness reads the paths from a full member to the other ports, and records in r.witnesses which ports it reaches.
// It does nothing if the partition already has such a record, if there are mostWitnesses of them, or if an SA request
// has failed.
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
