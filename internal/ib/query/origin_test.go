package query

import (
	"fmt"
	"net/netip"
	"testing"

	"ipoib-agent/config"
	"ipoib-agent/internal/host"
	"ipoib-agent/internal/host/linux"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/internal/test/sysfs"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

var edr = rate.Link{Width: 4, Speed: rate.EDR}

func newHost(links ...rate.Link) (h *memsa.Host, ports []*memsa.Port) {
	f := memsa.New()
	f.StartSM(1)
	h = f.AddHost()
	for _, link := range links {
		ports = append(ports, h.AddPort(link))
	}
	return h, ports
}

// alteredHost changes what a host says of its ports.
type alteredHost struct {
	Host
	alter func(*mcast.Port)
}

func (h alteredHost) Port(id mcast.PortID) mcast.Port {
	p := h.Host.Port(id)
	h.alter(&p)
	return p
}

// guestHost makes the first device a virtual function.
type guestHost struct{ Host }

func (h guestHost) Scan(watches func(string) bool) host.Inventory {
	inventory := h.Host.Scan(watches)
	inventory.Virtual = map[string]bool{"mlx5_0": true}
	return inventory
}

func TestVirtualFunctionAsksOnlyAsALastResort(t *testing.T) {
	cfg := config.Default()
	machine, ports := newHost(edr, edr)
	wantDevice := func(want string) {
		t.Helper()
		got := "none"
		if v, err := Choose(guestHost{machine}, cfg, mcast.PortID{}, 0); err == nil {
			got = v.Port.Device
		}
		if got != want {
			t.Errorf("chose %s, want %s", got, want)
		}
	}
	wantDevice("mlx5_1")
	ports[1].Train(rate.Link{})
	wantDevice("mlx5_0")
	cfg.SkipVirtualFunctions = true
	wantDevice("none")
}

func TestChoose(t *testing.T) {
	const storage sa.PKey = 0x8001
	machine, ports := newHost(edr, rate.Link{}, edr, edr, edr)
	ports[3].SetPKeys(sa.DefaultPKey.Base(), storage.Base(), 0x0002)
	ports[4].SetPKeys(storage, 0, sa.DefaultPKey.Base())
	altered := alteredHost{machine, func(p *mcast.Port) { p.ManagementOnly = p.Device == "mlx5_0" }}
	for _, c := range []struct {
		devices string
		id      mcast.PortID
		pkey    sa.PKey
		want    string
	}{
		{"*", mcast.PortID{}, 0, "mlx5_2/1, slot 0"},
		{"*", mcast.PortID{}, storage, "mlx5_4/1, slot 2"},
		{"*", mcast.PortID{}, 0x8002, "mlx5_3/1, slot 0"},
		{"mlx5_3", mcast.PortID{}, 0, "mlx5_3/1, slot 0"},
		{"mlx5_3", mcast.PortID{Device: "MLX5_4"}, 0, "mlx5_4/1, slot 2"},
		{"mlx5_[01]", mcast.PortID{}, 0, "no port can ask the SA: mlx5_0/1 carries only subnet management, mlx5_1/1 is down; `ipoib-agent check` says more"},
		{"*", mcast.PortID{Number: 2}, 0, "this host has no such port, or the configuration leaves it out; `ibstat` lists the ports"},
	} {
		cfg := config.Default()
		cfg.Devices = []string{c.devices}
		v, err := Choose(altered, cfg, c.id, c.pkey)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprintf("%v, slot %d", v.Port.PortID, Address(&v.Port, v.PKeys).PKeyIndex)
		}
		if got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

// addressed gives one interface an address.
type addressed struct {
	Host
	name string
}

func (h addressed) Scan(watches func(string) bool) host.Inventory {
	inventory := h.Host.Scan(watches)
	inventory.Network.Links = map[string]host.Link{h.name: {Addresses: []netip.Prefix{netip.MustParsePrefix("192.0.2.1/24")}}}
	return inventory
}

func TestThePortThatCarriesIPoIBAsks(t *testing.T) {
	machine, ports := newHost(edr, edr, edr)
	wantDevice := func(h Host, pkey sa.PKey, want string) {
		t.Helper()
		if got, err := Choose(h, config.Default(), mcast.PortID{}, pkey); err != nil || got.Port.Device != want {
			t.Errorf("got %+v, %v; want %s", got, err, want)
		}
	}
	wantDevice(machine, 0, "mlx5_0")
	ports[1].AddInterface("ib1", sa.DefaultPKey)
	ports[2].AddInterface("ib2", sa.DefaultPKey)
	wantDevice(machine, 0, "mlx5_1")
	wantDevice(addressed{machine, "ib2"}, sa.DefaultPKey, "mlx5_2")

	// A full member sees more, but is of no use if it is on another subnet.
	ports[2].SetPKeys(sa.DefaultPKey.Base())
	wantDevice(addressed{machine, "ib2"}, sa.DefaultPKey, "mlx5_1")
	elsewhere := alteredHost{machine, func(p *mcast.Port) {
		if p.Device != "mlx5_2" {
			p.SMLID = 77
		}
	}}
	wantDevice(addressed{elsewhere, "ib2"}, sa.DefaultPKey, "mlx5_2")
}

func TestTheBridgeToTheNVSwitchesNeverAsks(t *testing.T) {
	const link = "100 Gb/sec (4X EDR)"
	tree := sysfs.New(t)
	bridge := tree.Adapter("mlx5_0")
	tree.Write(bridge.Dir+"/vpd", "MLX:SMDL=SW_MNG:")
	bridge.Port(link).Interface("ib0", sa.DefaultPKey)
	tree.Adapter("mlx5_1").Port(link)
	got, err := Choose(linux.New(tree.Root), config.Default(), mcast.PortID{}, 0)
	if err != nil || got.Port.Device != "mlx5_1" || len(got.Others) != 0 {
		t.Errorf("got %+v, %v", got, err)
	}
}
