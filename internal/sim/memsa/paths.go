package memsa

import (
	"slices"

	"ipoib-agent/internal/ib/record"
	"ipoib-agent/sa"
)

// path answers a Get of the PathRecord between two ports. The caller holds mu.
func (f *Fabric) path(asker *Port, request sa.Message) (sa.Data, sa.Status) {
	wanted := wantedPath(request)
	to, from := f.portOf(wanted.To), f.portOf(wanted.From)
	if to == nil || from == nil || !asker.sees(to) || !asker.sees(from) {
		return sa.Data{}, sa.StatusNoRecords
	}
	pkeys := from.pkeys
	if wanted.PKey != 0 {
		pkeys = []sa.PKey{wanted.PKey}
	}
	n := slices.IndexFunc(pkeys, func(pkey sa.PKey) bool { return from.talksIn(pkey, to) })
	if n < 0 {
		return sa.Data{}, sa.StatusNoRecords
	}
	return pathRecord(from, to, pkeys[n]), 0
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

// routes returns one block of each switch's forwarding table. The model has no
// cables between switches, so each routes only to its own hosts. The caller holds mu.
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
