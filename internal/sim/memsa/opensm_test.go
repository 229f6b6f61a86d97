package memsa_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"ipoib-agent/internal/ib/record"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

const (
	made, unmade, private, other = sa.PKey(0xffff), sa.PKey(0x8001), sa.PKey(0x8002), sa.PKey(0x8003)

	group      = sa.MaskMGID
	membership = sa.MaskMGID | sa.MaskPortGID
	asLinux    = membership | sa.MaskPKey | sa.MaskJoinState
	create     = asLinux | sa.MaskQKey | sa.MaskTClass | sa.MaskSL | sa.MaskFlowLabel
	withRate   = sa.MaskRateSelector | sa.MaskRate
	withMTU    = sa.MaskMTUSelector | sa.MaskMTU

	noRecords    = "no records (status 0x0300)"
	invalid      = "invalid request (status 0x0200)"
	insufficient = "insufficient components (status 0x0600)"
)

var hosts = []lab.Host{
	{Name: "fast", Link: "4xEDR"}, {Name: "slow", Link: "1xQDR"}, {Name: "limited", Link: "4xQDR"},
	{Name: "hidden", Link: "4xQDR"}, {Name: "hidden2", Link: "4xQDR"},
}

// One conversation, in order. A mask with a JoinState makes a Set.
var table = []struct {
	from string
	pkey sa.PKey
	mask sa.Mask
	rate rate.Rate
	mtu  sa.MTU
	want string
}{
	{"fast", made, group, 0, 0, "40 Gb/s, 2048 bytes"},
	{"fast", made, membership, 0, 0, noRecords},
	{"fast", made, asLinux | withRate, 3, 0, invalid},
	{"fast", made, asLinux | withRate, 7, 0, "40 Gb/s, 2048 bytes"},
	{"fast", made, asLinux, 0, 0, "40 Gb/s, 2048 bytes"},
	{"fast", made, membership, 0, 0, "40 Gb/s, 2048 bytes"},
	{"slow", made, asLinux | withRate, 7, 0, invalid},
	{"slow", made, membership, 0, 0, noRecords},

	{"fast", unmade, group, 0, 0, noRecords},
	{"fast", unmade, asLinux, 0, 0, insufficient},
	{"fast", unmade, asLinux | withRate, 7, 0, insufficient},
	{"slow", unmade, create | withRate, 7, 0, invalid},
	{"fast", unmade, create | withRate, 40, 0, invalid},
	{"fast", unmade, create | withRate | withMTU, 7, 5, invalid},
	{"fast", unmade, group, 0, 0, noRecords},
	{"fast", unmade, create | withRate | withMTU, 3, 3, "10 Gb/s, 1024 bytes"},
	{"slow", unmade, create | withRate | withMTU, 2, 3, invalid},
	{"slow", unmade, create | withRate | withMTU, 3, 4, invalid},
	{"slow", unmade, create | withRate | withMTU, 3, 3, "10 Gb/s, 1024 bytes"},
	{"limited", unmade, asLinux | withRate, 3, 0, "10 Gb/s, 1024 bytes"},
	{"limited", unmade, membership, 0, 0, "10 Gb/s, 1024 bytes"},

	{"slow", private, create | withRate, 3, 0, invalid},
	{"fast", private, create, 0, 0, "100 Gb/s, 2048 bytes"},
	{"slow", private, group, 0, 0, noRecords},
	{"limited", other, create | withRate, 3, 0, "10 Gb/s, 2048 bytes"},
}

type client struct {
	*sa.Client
	call sa.Call
	lid  uint16
	gid  sa.GID
}

func converse(t *testing.T, clients map[string]client) {
	for n, row := range table {
		c := clients[row.from]
		ask := c.Get
		if row.mask&sa.MaskJoinState != 0 {
			ask = c.Set
		}
		answer, err := ask(t.Context(), c.call, sa.Member{
			MGID: mcast.BroadcastMGID(row.pkey), PortGID: c.gid, PKey: row.pkey, JoinState: sa.FullMember,
			RateSelector: sa.Exactly, Rate: row.rate, MTUSelector: sa.Exactly, MTU: row.mtu,
		}, row.mask)
		got := fmt.Sprint(answer.Rate, ", ", answer.MTU)
		if err != nil {
			got = err.Error()
		}
		if got != row.want {
			t.Errorf("row %d, %+v: got %s", n, row, got)
		}
	}
	c := clients["slow"]
	if mtu, err := c.PortMTU(t.Context(), c.call, c.lid); err != nil || mtu.Bytes() != 2048 {
		t.Errorf("the port's MTU is %v, %v", mtu, err)
	}
	if _, err := c.PortMTU(t.Context(), c.call, 999); !errors.Is(err, sa.StatusNoRecords) {
		t.Errorf("the MTU of no port: %v", err)
	}
	askPaths(t, clients)
	askRoutes(t, clients)
}

// A P_Key of 0 is any. Then the SA may choose, so only its having a path counts.
var paths = []struct {
	asker, from, to string
	pkey            sa.PKey
	want            string
}{
	{"fast", "fast", "slow", made, "10 Gb/s, 2048 bytes"},
	{"fast", "fast", "fast", private, "100 Gb/s, 2048 bytes"},
	{"slow", "fast", "fast", private, "100 Gb/s, 2048 bytes"},
	{"slow", "limited", "fast", unmade, "40 Gb/s, 2048 bytes"},
	{"slow", "limited", "fast", 0, "40 Gb/s, 2048 bytes"},
	{"slow", "limited", "limited", unmade, noRecords},
	{"fast", "fast", "slow", private, noRecords},
	{"fast", "fast", "nobody", 0, noRecords},
	{"fast", "fast", "hidden", 0, "40 Gb/s, 2048 bytes"},
	{"hidden", "hidden", "fast", made, "40 Gb/s, 2048 bytes"},
	{"hidden", "fast", "hidden2", made, noRecords},
}

func askPaths(t *testing.T, clients map[string]client) {
	clients["nobody"] = client{gid: sa.NewGID(0xfe80<<48, 0xdead)}
	for _, row := range paths {
		c, from, to := clients[row.asker], clients[row.from], clients[row.to]
		table := record.Paths(record.Path{From: from.gid, To: to.gid, PKey: row.pkey})
		answer, err := c.Record(t.Context(), c.call, table.Query)
		got := fmt.Sprint(err)
		if err == nil {
			p := table.Decode(answer)
			if got = fmt.Sprint(p.Rate, ", ", p.MTU); p.FromLID != from.lid || p.ToLID != to.lid || p.To != to.gid || p.From != from.gid || p.PKey.Base() == 0 || row.pkey != 0 && p.PKey != row.pkey {
				t.Errorf("%+v: got the path %+v", row, p)
			}
		}
		if got != row.want {
			t.Errorf("%+v: got %s", row, got)
		}
	}
}

// askRoutes requires that the one switch sends each LID out by the cable of its port.
func askRoutes(t *testing.T, clients map[string]client) {
	table := func(asker string, q sa.Query) [][]byte {
		records, err := clients[asker].Table(t.Context(), clients[asker].call, q)
		if err != nil {
			t.Fatal(err)
		}
		return records
	}
	firstBlock := sa.Query{Attribute: 0x15, Stride: 72, Mask: 1 << 1}
	for _, h := range hosts {
		lid, routed := clients[h.Name].lid, false
		for _, link := range table("fast", record.Links.Query) {
			for _, block := range table("fast", firstBlock) {
				routed = routed || binary.BigEndian.Uint16(link[4:]) == lid && [2]byte(block) == [2]byte(link) && block[8+lid] == link[2]
			}
		}
		if !routed && !strings.HasPrefix(h.Name, "hidden") { // the SA hides the cables of the hidden ones
			t.Errorf("no switch sends to %s by its cable", h.Name)
		}
	}
	if blocks := table("hidden", firstBlock); blocks != nil {
		t.Errorf("a limited member of the default partition got %d blocks", len(blocks))
	}
}

func TestTableOnOpenSM(t *testing.T) {
	f := lab.Start(t, lab.Spec{Hosts: hosts, NoSM: true})
	f.SetPartitions(fmt.Sprintf(`Default=0x7fff,ipoib,rate=7 : ALL=limited, SELF=full, %[1]s=full, %[2]s=full, %[3]s=full;
		Unmade=0x0001 : %[1]s=full, %[2]s=full, %[3]s=limited;
		Private=0x0002 : %[1]s=full;
		Other=0x0003 : %[3]s=limited;`, f.Port("fast").GID.GUID(), f.Port("slow").GID.GUID(), f.Port("limited").GID.GUID()))
	f.StartSM()
	clients := map[string]client{}
	for _, h := range hosts {
		c := f.Dial(h.Name)
		defer c.Close()
		clients[h.Name] = client{c.Client, c.Call, c.Port.LID, c.Port.GID}
	}
	converse(t, clients)
}

func TestTableOnMemsa(t *testing.T) {
	f := memsa.New()
	f.Configure(made, 7)
	f.StartSM(1)
	tables := map[string][]sa.PKey{
		"fast": {made, unmade, private}, "slow": {made, unmade}, "limited": {made, unmade.Base(), other.Base()},
		"hidden": {made.Base()}, "hidden2": {made.Base()},
	}
	clients := map[string]client{}
	for _, h := range hosts {
		link, _ := rate.ParseLink(h.Link)
		host, id := f.AddHost(), mcast.PortID{Device: "mlx5_0", Number: 1}
		host.AddPort(link).SetPKeys(tables[h.Name]...)
		transport, _ := host.Dial(id)
		c, port := sa.NewClient(transport, 1, new(sa.Meter)), host.Port(id)
		defer c.Close()
		clients[h.Name] = client{c, sa.Call{To: sa.Address{LID: 1}, Timeout: time.Minute}, port.LID, port.GID}
	}
	converse(t, clients)
}
