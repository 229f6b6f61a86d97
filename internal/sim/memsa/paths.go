package memsa

import (
	"bytes"
	"encoding/binary"
	"slices"

	"ipoib-agent/sa"
)

// path answers a Get of the PathRecord between two ports. The caller holds mu.
func (f *Fabric) path(asker *Port, request sa.Message) (sa.Data, sa.Status) {
	to, from := f.portOf(sa.GID(request.Data[8:24])), f.portOf(sa.GID(request.Data[24:40]))
	if to == nil || from == nil || !asker.sees(to) || !asker.sees(from) {
		return sa.Data{}, sa.StatusNoRecords
	}
	pkeys := from.pkeys
	if wanted := sa.PKey(binary.BigEndian.Uint16(request.Data[50:])); wanted != 0 {
		pkeys = []sa.PKey{wanted}
	}
	n := slices.IndexFunc(pkeys, func(pkey sa.PKey) bool { return from.talksIn(pkey, to) })
	if n < 0 {
		return sa.Data{}, sa.StatusNoRecords
	}
	return pathRecord(from, to, pkeys[n]), 0
}

func pathRecord(from, to *Port, pkey sa.PKey) (d sa.Data) {
	gid, slowest := sa.NewGID(subnetPrefix, to.GUID()), from.link.Rate()
	if to.link.Rate().Below(slowest) {
		slowest = to.link.Rate()
	}
	copy(d[8:], gid[:])
	binary.BigEndian.PutUint16(d[40:], to.lid)
	binary.BigEndian.PutUint16(d[42:], from.lid)
	binary.BigEndian.PutUint16(d[50:], uint16(pkey))
	d[54], d[55] = byte(min(from.mtu, to.mtu)), byte(slowest)
	return d
}

// routes returns one block of each switch's forwarding table. The model has no
// cables between switches, so each routes only to its own hosts. The caller holds mu.
func (f *Fabric) routes(asker *Port, block uint16) (records []sa.Data) {
	const perBlock, noRoute = 64, 0xff
	if !slices.Contains(asker.pkeys, sa.DefaultPKey) {
		return nil
	}
	for i, p := range f.ports {
		leaf, number := cabledTo(i)
		if number == 1 {
			var d sa.Data
			binary.BigEndian.PutUint16(d[0:], leaf)
			binary.BigEndian.PutUint16(d[2:], block)
			copy(d[8:], bytes.Repeat([]byte{noRoute}, perBlock))
			records = append(records, d)
		}
		if p.active() && p.lid/perBlock == block {
			records[len(records)-1][8+p.lid%perBlock] = number
		}
	}
	return records
}
