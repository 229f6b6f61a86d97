package memsa

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"ipoib-agent/internal/ib/portinfo"
	"ipoib-agent/internal/ib/record"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

var (
	attrRoutes = record.Routes(0).Attribute
	attrPath   = record.Paths(record.Path{}).Attribute
)

// strides maps the attribute of each table that the SA serves to the size of the table's records in bytes.
var strides = stridesOf(
	record.Groups.Query, record.Ports.Query, record.Nodes.Query, record.Switches.Query, record.Managers.Query,
	record.Links.Query, record.Routes(0).Query, record.Paths(record.Path{}).Query,
)

func stridesOf(tables ...sa.Query) map[sa.Attribute]int {
	byAttribute := map[sa.Attribute]int{}
	for _, table := range tables {
		byAttribute[table.Attribute] = table.Stride
	}
	return byAttribute
}

// answerTable serves a GetTable that may match many records.
func (x Exchange) answerTable() {
	f := x.From.host.fabric
	f.mu.Lock()
	heard := x.heard()
	records := f.table(x.From, x.Request)
	f.mu.Unlock()
	switch {
	case !heard:
	case strides[x.Request.Attribute] == 0:
		x.Reply(sa.Message{
			Method: sa.MethodTableResponse, Status: sa.StatusUnsupported,
			TID: x.Request.TID, Attribute: x.Request.Attribute,
		})
	default:
		x.replyTable(records)
	}
}

// table returns the records with which the SA answers a GetTable request, without those that it hides from the port
// asker. The caller holds mu.
func (f *Fabric) table(asker *Port, request sa.Message) (records []sa.Data) {
	switch request.Attribute {
	case sa.AttrMember:
		member := f.portOf(request.Data.Member().PortGID)
		for _, g := range f.groups {
			if asker.inPartition(g.record.PKey) && (request.Mask&sa.MaskPortGID == 0 || g.members[member]) {
				records = append(records, g.record.Encode())
			}
		}
		slices.SortFunc(records, func(a, b sa.Data) int { return bytes.Compare(a[:], b[:]) })
	case record.Managers.Attribute:
		records = append(records, f.managerRecord())
	case attrRoutes:
		return f.routes(asker, record.Routes(0).Decode(request.Data[:]).Block)
	case attrPath:
		wanted := wantedPath(request)
		for _, to := range f.ports {
			if path, found := asker.pathBetween(f.portOf(wanted.From), to, wanted.PKey); found {
				records = append(records, path)
			}
		}
	default:
		return f.subnetTables(asker)[request.Attribute]
	}
	return records
}

// talksIn reports whether two ports are in a partition, at least one as a full member.
func (p *Port) talksIn(pkey sa.PKey, other *Port) bool {
	oneIsFull := slices.Contains(p.pkeys, pkey.Full()) || slices.Contains(other.pkeys, pkey.Full())
	return oneIsFull && p.inPartition(pkey) && other.inPartition(pkey)
}

// sees reports whether the SA shows the port other to the port p. It does so if other is Active, and is either p itself
// or shares a partition with p in which at least one of them is a full member.
func (p *Port) sees(other *Port) bool {
	talks := slices.ContainsFunc(p.pkeys, func(key sa.PKey) bool { return p.talksIn(key, other) })
	return other.active() && (p == other || talks)
}

const perSwitch = 32

// cabledTo returns the switch port at the other end of the cable of Fabric.ports[i].
func cabledTo(i int) record.Socket {
	const firstSwitchLID = 0xb000
	return record.Socket{LID: uint16(firstSwitchLID + i/perSwitch), Number: uint8(i%perSwitch + 1)}
}

// subnetTables returns the SA's node, switch, port and link records. A Fabric has no switches or cables, so they are
// made up: the ports are cabled in order to the switches leaf1, leaf2 and so on. Hosts without a name are called node1,
// node2 and so on. Only a full member of the default partition sees the switches.
func (f *Fabric) subnetTables(asker *Port) map[sa.Attribute][]sa.Data {
	const multicastLIDs = 1024

	tables := map[sa.Attribute][]sa.Data{}
	add := func(table sa.Query, records ...sa.Data) {
		tables[table.Attribute] = append(tables[table.Attribute], records...)
	}
	hosts := map[*Host]int{}
	for i, p := range f.ports {
		hosts[p.host] = cmp.Or(hosts[p.host], len(hosts)+1)
		own := record.Socket{LID: p.lid, Number: 1}
		leaf := cabledTo(i)
		if leaf.Number == 1 && slices.Contains(asker.pkeys, sa.DefaultPKey) {
			name := fmt.Sprint("leaf", i/perSwitch+1)
			add(record.Nodes.Query, nodeRecord(record.Socket{LID: leaf.LID}, record.TypeSwitch, name))
			add(record.Switches.Query, record.Switch{LID: leaf.LID, MulticastLIDs: multicastLIDs}.Encode())
		}
		if asker.sees(p) {
			name := cmp.Or(p.host.name, fmt.Sprint("node", hosts[p.host]))
			add(record.Nodes.Query, nodeRecord(own, record.TypeAdapter, name+" "+p.id.Device))
			add(record.Ports.Query, portRecord(own, p), portRecord(leaf, p))
			add(record.Links.Query, record.Link{From: own, To: leaf}.Encode(), record.Link{From: leaf, To: own}.Encode())
		}
	}
	return tables
}

func nodeRecord(at record.Socket, kind record.NodeType, description string) sa.Data {
	guid := firstGUID + sa.GUID(at.LID)
	return record.Node{Socket: at, Type: kind, GUID: guid, PortGUID: guid, Description: description}.Encode()
}

// managerRecord returns the SMInfoRecord of the master SM. That SM has no simulated port, so its GUID is made up from
// its LID.
func (f *Fabric) managerRecord() sa.Data {
	guid := firstGUID + sa.GUID(f.smLID)
	return record.Manager{LID: f.smLID, GUID: guid, Activity: f.activity, State: record.Master}.Encode()
}

// portRecord returns the PortInfoRecord of the port at, which is either end of p's link.
func portRecord(at record.Socket, p *Port) sa.Data {
	info := portinfo.Running(p.link)
	info.State = uint8(mcast.Active)
	info.MTU = uint8(p.mtu)
	return record.Port{Socket: at, Info: info}.Encode()
}
