package memsa

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

const (
	attrNode    sa.Attribute = 0x11
	attrSwitch  sa.Attribute = 0x14
	attrRoutes  sa.Attribute = 0x15
	attrManager sa.Attribute = 0x18
	attrLink    sa.Attribute = 0x20
	attrPath    sa.Attribute = 0x35
)

// strides has the tables that the SA serves, with the size of their records.
var strides = map[sa.Attribute]int{sa.AttrMember: 56, sa.AttrPortInfo: 72, attrNode: 112, attrSwitch: 24, attrRoutes: 72, attrManager: 32, attrLink: 8, attrPath: 64}

// answerTable serves a GetTable that may match many records.
func (x Exchange) answerTable() {
	f := x.From.host.fabric
	f.mu.Lock()
	heard, records := x.heard(), f.table(x.From, x.Request)
	f.mu.Unlock()
	switch {
	case !heard:
	case strides[x.Request.Attribute] == 0:
		x.Reply(sa.Message{Method: sa.MethodTableResponse, Status: sa.StatusUnsupported, TID: x.Request.TID, Attribute: x.Request.Attribute})
	default:
		x.replyTable(records)
	}
}

// table returns the records that a port may see. The caller holds mu.
func (f *Fabric) table(asker *Port, request sa.Message) (records []sa.Data) {
	switch request.Attribute {
	case sa.AttrMember:
		for _, g := range f.groups {
			if asker.inPartition(g.record.PKey) {
				records = append(records, g.record.Encode())
			}
		}
		slices.SortFunc(records, func(a, b sa.Data) int { return bytes.Compare(a[:], b[:]) })
	case attrManager:
		records = append(records, f.managerRecord())
	case attrRoutes:
		return f.routes(asker, binary.BigEndian.Uint16(request.Data[2:]))
	case attrPath:
		pkey := sa.PKey(binary.BigEndian.Uint16(request.Data[50:]))
		for _, p := range f.ports {
			if p.active() && asker.talksIn(pkey, p) {
				records = append(records, pathRecord(asker, p, pkey))
			}
		}
	default:
		return f.subnetTables(asker)[request.Attribute]
	}
	return records
}

// talksIn reports whether two ports are in a partition, at least one as a full member.
func (p *Port) talksIn(pkey sa.PKey, other *Port) bool {
	return p.inPartition(pkey) && other.inPartition(pkey) && (slices.Contains(p.pkeys, pkey.Full()) || slices.Contains(other.pkeys, pkey.Full()))
}

// sees reports whether the SA shows a port another.
func (p *Port) sees(other *Port) bool {
	return other.active() && (p == other || slices.ContainsFunc(p.pkeys, func(key sa.PKey) bool { return p.talksIn(key, other) }))
}

const perSwitch = 32

// cabledTo returns the LID of the switch, and its port, for the fabric's port of an index.
func cabledTo(i int) (leaf uint16, number byte) {
	const firstSwitchLID = 0xb000
	return uint16(firstSwitchLID + i/perSwitch), byte(i%perSwitch + 1)
}

// subnetTables makes up what the model does not hold. Hosts are named node1,
// node2 and so on, and are cabled in order to the switches leaf1, leaf2 and so on.
// Only a full member of the default partition sees the switches.
func (f *Fabric) subnetTables(asker *Port) map[sa.Attribute][]sa.Data {
	const typeAdapter, typeSwitch = 1, 2

	tables, hosts := map[sa.Attribute][]sa.Data{}, map[*Host]int{}
	add := func(attribute sa.Attribute, records ...sa.Data) {
		tables[attribute] = append(tables[attribute], records...)
	}
	for i, p := range f.ports {
		hosts[p.host] = cmp.Or(hosts[p.host], len(hosts)+1)
		leaf, number := cabledTo(i)
		if number == 1 && slices.Contains(asker.pkeys, sa.DefaultPKey) {
			add(attrNode, nodeRecord(leaf, 0, typeSwitch, fmt.Sprint("leaf", i/perSwitch+1)))
			add(attrSwitch, switchRecord(leaf))
		}
		if asker.sees(p) {
			name := cmp.Or(p.host.name, fmt.Sprint("node", hosts[p.host]))
			add(attrNode, nodeRecord(p.lid, 1, typeAdapter, name+" "+p.id.Device))
			add(sa.AttrPortInfo, portRecord(p.lid, 1, p), portRecord(leaf, number, p))
			add(attrLink, linkRecord(p.lid, 1, leaf, number), linkRecord(leaf, number, p.lid, 1))
		}
	}
	return tables
}

func nodeRecord(lid uint16, number, kind byte, description string) (d sa.Data) {
	binary.BigEndian.PutUint16(d[0:], lid)
	binary.BigEndian.PutUint64(d[16:], firstGUID+uint64(lid))
	binary.BigEndian.PutUint64(d[24:], firstGUID+uint64(lid))
	d[6], d[40] = kind, number
	copy(d[44:], description)
	return d
}

// managerRecord describes the master, which has no port of its own in the model.
func (f *Fabric) managerRecord() (d sa.Data) {
	const master = 3
	binary.BigEndian.PutUint16(d[0:], f.smLID)
	binary.BigEndian.PutUint64(d[4:], firstGUID+uint64(f.smLID))
	binary.BigEndian.PutUint32(d[20:], f.activity)
	d[24] = master
	return d
}

func switchRecord(lid uint16) (d sa.Data) {
	const multicastLIDs = 1024
	binary.BigEndian.PutUint16(d[0:], lid)
	binary.BigEndian.PutUint16(d[8:], multicastLIDs)
	return d
}

func linkRecord(from uint16, fromNumber byte, to uint16, toNumber byte) (d sa.Data) {
	binary.BigEndian.PutUint16(d[0:], from)
	binary.BigEndian.PutUint16(d[4:], to)
	d[2], d[3] = fromNumber, toNumber
	return d
}

// The bits of a PortInfo for each width, and for each speed in its three fields.
var (
	widthBits = map[int]byte{1: 1, 4: 2, 8: 4, 12: 8, 2: 16}
	speedBits = map[rate.Speed][3]byte{
		rate.SDR: {1}, rate.DDR: {2}, rate.QDR: {4}, rate.FDR10: {4},
		rate.FDR: {4, 1}, rate.EDR: {4, 2}, rate.HDR: {4, 4}, rate.NDR: {4, 8}, rate.XDR: {4, 0, 1},
	}
)

// portRecord describes one end of p's link. Each end can do that link, or four lanes of its speed.
func portRecord(lid uint16, number byte, p *Port) (d sa.Data) {
	binary.BigEndian.PutUint16(d[0:], lid)
	d[2] = number
	info, width, speed := d[4:], widthBits[p.link.Width], speedBits[p.link.Speed]
	info[29], info[30], info[31] = width|widthBits[4], width|widthBits[4], width
	info[32], info[35] = speed[0]<<4|byte(mcast.Active), speed[0]<<4|speed[0]
	info[62], info[63] = speed[1]<<4|speed[1], speed[1]
	info[56] = speed[2]<<5 | speed[2]<<3 | speed[2]
	info[36] = byte(p.mtu) << 4
	return d
}
