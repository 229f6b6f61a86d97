package memsa

import (
	"slices"

	"ipoib-agent/internal/ib/record"
	"ipoib-agent/sa"
)

// path answers a Get of the PathRecord between two ports. The caller holds mu.
func (f *Fabric) path(asker *Port, request sa.Message) (sa.Data, sa.Status) {
	wanted := wantedPath(request)
	path, found := asker.pathBetween(f.portOf(wanted.From), f.portOf(wanted.To), wanted.PKey)
	if !found {
		return sa.Data{}, sa.StatusNoRecords
	}
	return path, 0
}

// pathBetween returns the PathRecord between from and to, as the SA would give it to the asking port p. There is none
// unless p can talk to both ports, and both are in partition pkey, at least one as a full member. A pkey of 0 means any
// partition.
func (p *Port) pathBetween(from, to *Port, pkey sa.PKey) (path sa.Data, found bool) {
	if to == nil || from == nil || !p.sees(to) || !p.sees(from) {
		return path, false
	}
	pkeys := from.pkeys
	if pkey != 0 {
		pkeys = []sa.PKey{pkey}
	}
	n := slices.IndexFunc(pkeys, func(pkey sa.PKey) bool { return from.talksIn(pkey, to) })
	if n < 0 {
		return path, false
	}
	return pathRecord(from, to, pkeys[n]), true
}

func wantedPath(request sa.Message) record.Path {
	return record.Paths(record.Path{}).Decode(request.Data[:])
}

func pathRecord(from, to *Port, pkey sa.PKey) sa.Data {
	slowest := from.link.Rate()
	if to.link.Rate().Below(slowest) {
		slowest = to.link.Rate()
	}
	return record.Path{
		From: sa.NewGID(subnetPrefix, from.GUID()), FromLID: from.lid,
		To: sa.NewGID(subnetPrefix, to.GUID()), ToLID: to.lid,
		PKey: pkey, MTU: min(from.mtu, to.mtu), Rate: slowest,
	}.Encode()
}

// routes returns one block of each switch's forwarding table, or nothing unless asker is a full member of the default
// partition. The simulated switches are not cabled to each other, so each has routes only to the Active ports that are
// cabled to it. The caller holds mu.
func (f *Fabric) routes(asker *Port, block uint16) (records []sa.Data) {
	if !slices.Contains(asker.pkeys, sa.DefaultPKey) {
		return nil
	}
	for ports := range slices.Chunk(f.ports, perSwitch) {
		routes := record.RouteBlock{LID: cabledTo(len(records) * perSwitch).LID, Block: block}
		for i := range routes.Exits {
			routes.Exits[i] = record.NoRoute
		}
		for i, p := range ports {
			if p.active() && p.lid/record.LIDsPerBlock == block {
				routes.Exits[p.lid%record.LIDsPerBlock] = cabledTo(i).Number
			}
		}
		records = append(records, routes.Encode())
	}
	return records
}
