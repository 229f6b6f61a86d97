package linux_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/agent"
	"ipoib-agent/config"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/host/linux"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/internal/test/sysfs"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// These hosts are rebuilt from public reports. Each goes the whole way, from
// sysfs through the agent and an SA to the verdict.

// A site is a sysfs tree whose ports are cabled to an in-process fabric.
type site struct {
	*linux.Host
	*sysfs.Tree
	t       *testing.T
	fabric  *memsa.Fabric
	sockets map[string]*memsa.Host // by device
}

// cable connects the first port of a device. The link is as the fabric sees it.
func (s *site) cable(device, link string, port *sysfs.Port, table ...sa.PKey) *sysfs.Port {
	end := s.addEnd(device, link)
	if table != nil {
		end.SetPKeys(table...)
		port.PKeys(table...)
	}
	return port.GUID(end.GUID())
}

func (s *site) addEnd(device, link string) *memsa.Port {
	parsed, err := rate.ParseLink(link)
	if err != nil {
		s.t.Fatal(err)
	}
	s.sockets[device] = s.fabric.AddHost()
	return s.sockets[device].AddPort(parsed)
}

// adapter adds a cabled adapter, whose rate file agrees with the fabric.
func (s *site) adapter(device, rateFile string, table ...sa.PKey) *sysfs.Port {
	_, link, _ := strings.Cut(strings.TrimSuffix(rateFile, ")"), "(")
	return s.cable(device, link, s.Adapter(device).Port(rateFile), table...)
}

func (s *site) Dial(id mcast.PortID) (sa.Transport, error) {
	socket := s.sockets[id.Device]
	if socket == nil {
		s.t.Errorf("the agent opened %s, which has no way to the SA", id)
		return s.Host.Dial(id)
	}
	return socket.Dial(mcast.PortID{Device: "mlx5_0", Number: 1})
}

func (s *site) connectX8(n int) {
	device, planes := fmt.Sprint("mlx5_", n), fmt.Sprint("smi", n)
	port := s.cable(device, "4X XDR", s.RootPort("32.0 GT/s PCIe", 16).ConnectX8(device, planes))
	for plane := range 4 {
		s.Write(fmt.Sprintf("sys/class/infiniband/%s/ports/%d/gids/0", planes, plane+1), port.GID.String())
	}
	port.Interface(fmt.Sprint("ib", n), sa.DefaultPKey)
}

// addNVSwitchBridge adds a port that is Active, but has no way to the fabric's SA.
func (s *site) addNVSwitchBridge() {
	bridge := s.Adapter("mlx5_0")
	s.Write(bridge.Dir+"/vpd", "\x82"+strings.Repeat("\x00\xff", 200)+"VAMLX:MN=MLNX:SMDL=SW_MNG:MODL=C7010Z")
	bridge.Port(edr).Interface("ibp5s0f0", sa.DefaultPKey)
}

const (
	edr = "100 Gb/sec (4X EDR)"
	hdr = "200 Gb/sec (4X HDR)"
)

var fieldHosts = map[string]struct {
	build      func(*site)
	config     string
	severity   finding.Severity
	reasons    map[string]int // and warnings
	says, omit []string
}{
	"four healthy ConnectX-8": {
		build: func(s *site) {
			for n := range 4 {
				s.connectX8(n)
			}
		},
		reasons: map[string]int{"ok": 4, "management_only": 16}, says: []string{"OK: in 4 of 4 groups"}, omit: []string{"lanes", "cable"},
	},
	"a ConnectX-8 under a [[group]] for every port": {
		build:   func(s *site) { s.connectX8(0) },
		config:  "[[group]]\npkey = 0xffff",
		reasons: map[string]int{"ok": 1, "management_only": 4}, says: []string{"OK: in 1 of 1 groups"},
	},
	"an HGX B200, with the bridge to its NVSwitches": {
		build: func(s *site) {
			s.addNVSwitchBridge()
			s.adapter("mlx5_4", hdr).Interface("ib0", sa.DefaultPKey)
		},
		config:  "[[group]]\npkey = 0xffff",
		reasons: map[string]int{"ok": 1, "management_only": 1}, says: []string{"OK: in 1 of 1 groups", "NVSwitches"},
	},
	"an HGX B200 whose only interface that is up is the bridge's": {
		build: func(s *site) {
			s.addNVSwitchBridge()
			s.Write(s.adapter("mlx5_4", hdr).Interface("ib0", sa.DefaultPKey)+"/flags", "0x1002")
		},
		severity: finding.Warning, reasons: map[string]int{"interface_down": 1, "no_ipoib": 1, "management_only": 1},
	},
	"a default group of 2.5 Gb/s, and an empty configuration": {
		build: func(s *site) {
			s.fabric.Configure(sa.DefaultPKey, rate.Link{Width: 1, Speed: rate.SDR}.Rate())
			s.adapter("mlx5_0", hdr).Interface("ib0", sa.DefaultPKey)
		},
		reasons: map[string]int{"ok": 1}, says: []string{"OK: in 1 of 1 groups"},
	},
	"a virtual machine's function that the SM has not enabled": {
		build: func(s *site) {
			s.Adapter("mlx5_0").Port(hdr).Unplugged().Set("phys_state", "5: LinkUp").Interface("ib0", sa.DefaultPKey)
		},
		severity: finding.Critical, reasons: map[string]int{"link_down": 1}, says: []string{"virt_enabled"}, omit: []string{"check the cable"},
	},
	"a container's child on the wrong P_Key": {
		build:    func(s *site) { s.adapter("mlx5_0", hdr, 0x8001, 0x7fff).NetlinkChild("net1", sa.DefaultPKey) },
		severity: finding.Warning, reasons: map[string]int{"ok": 1, "pkey_limited": 1}, says: []string{"0x8001"},
	},
	"a link with one of four lanes, in a slow group": {
		build:    func(s *site) { s.adapter("mlx5_0", "25 Gb/sec (1X EDR)").Interface("ib0", sa.DefaultPKey) },
		severity: finding.Warning, reasons: map[string]int{"ok": 1, "link_degraded": 1},
	},
	"a splitter cable": {
		build:   func(s *site) { s.adapter("mlx5_0", "100 Gb/sec (2X HDR)").Interface("ib0", sa.DefaultPKey) },
		reasons: map[string]int{"ok": 1},
	},
	"a 200 Gb/s adapter on a cable that gives 100": {
		build:    func(s *site) { s.adapter("mlx5_0", edr).Interface("ib0", sa.DefaultPKey) },
		config:   "[[expect]]\nmin_port_rate = 200",
		severity: finding.Critical, reasons: map[string]int{"ok": 1}, says: []string{"100 Gb/s", "200 Gb/s"},
	},
	"four interfaces, all down": {
		build: func(s *site) {
			for n := range 4 {
				s.Write(s.adapter(fmt.Sprint("mlx5_", n), hdr).Interface(fmt.Sprint("ib", n), sa.DefaultPKey)+"/flags", "0x1002")
			}
		},
		severity: finding.Warning, reasons: map[string]int{"interface_down": 4, "no_ipoib": 4}, says: []string{"ignore_warnings"},
	},
	"an interface on the port's second GUID": {
		build: func(s *site) {
			// The SA knows only the alias, so a request with the port's own GUID would fail.
			s.Adapter("mlx4_0").Port(edr).Alias(s.addEnd("mlx4_0", "4X EDR").GUID()).Interface("ib0", sa.DefaultPKey)
		},
		reasons: map[string]int{"ok": 1}, says: []string{"OK: in 1 of 1 groups"},
	},
	"a kernel that reports NDR as SDR": {
		build: func(s *site) {
			s.fabric.Configure(sa.DefaultPKey, rate.Link{Width: 4, Speed: rate.EDR}.Rate())
			s.Write("proc/sys/kernel/osrelease", "5.4.0-216-generic")
			card := s.RootPort("32.0 GT/s PCIe", 16).Child("32.0 GT/s PCIe", 16).ID(0x15b3, 0x1021).Adapter("mlx5_0")
			s.cable("mlx5_0", "4X NDR", card.Port("10 Gb/sec (4X SDR)")).Interface("ib0", sa.DefaultPKey)
		},
		config:  "min_group_rate = 100",
		reasons: map[string]int{"ok": 1}, omit: []string{"cable"},
	},
	"an NDR card in a QEMU guest, under bridges that claim 2.5 GT/s x1": {
		build: func(s *site) {
			const claimed, actual = "2.5 GT/s PCIe", "32.0 GT/s PCIe"
			card := s.RootPort(claimed, 1).Child(claimed, 1).Child(claimed, 1).Child(actual, 16).Adapter("mlx5_0")
			s.cable("mlx5_0", "4X NDR", card.Port("400 Gb/sec (4X NDR)")).Interface("ib0", sa.DefaultPKey)
		},
		reasons: map[string]int{"ok": 1}, says: []string{"OK: in 1 of 1 groups"},
	},
	"a copy of sysfs whose links lead nowhere": {
		build: func(s *site) {
			s.adapter("mlx5_0", hdr).Interface("ib0", sa.DefaultPKey)
			s.Remove("sys/devices")
		},
		severity: finding.Unknown, reasons: map[string]int{"unreadable": 2}, says: []string{"the copy of sysfs is not whole"}, omit: []string{"firmware", "dmesg"},
	},
	"an interface whose address cannot be read": {
		build:    func(s *site) { s.Break(s.adapter("mlx5_0", hdr).Interface("ib0", sa.DefaultPKey) + "/address") },
		severity: finding.Unknown, reasons: map[string]int{"unreadable": 1}, says: []string{"ib0/address"},
	},
	"an interface of which nothing but the type can be read": {
		build: func(s *site) {
			port := s.adapter("mlx5_0", hdr)
			port.Interface("ib0", sa.DefaultPKey)
			dir := port.NetlinkChild("ib0.8001", 0x8001)
			for _, file := range []string{"ifindex", "iflink", "address", "broadcast", "flags"} {
				s.Break(dir + "/" + file)
			}
		},
		severity: finding.Unknown, reasons: map[string]int{"ok": 1, "unreadable": 1}, says: []string{"ib0.8001"},
	},
	"a hypervisor that leaves its functions out": {
		build: func(s *site) {
			card := s.Adapter("mlx5_0")
			s.cable("mlx5_0", "4X HDR", card.Port(hdr)).Interface("ib0", sa.DefaultPKey)
			function := card.VirtualFunction("mlx5_1").Port(hdr)
			function.Interface("ib1", sa.DefaultPKey)
			s.Break(function.Dir + "/link_layer")
		},
		config:  "virtual_functions = false",
		reasons: map[string]int{"ok": 1}, omit: []string{"mlx5_1", "ib1"},
	},
}

func TestHostsFromTheField(t *testing.T) {
	for name, c := range fieldHosts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tree := sysfs.New(t)
			s := &site{linux.New(tree.Root), tree, t, memsa.New(), make(map[string]*memsa.Host)}
			s.fabric.Configure(sa.DefaultPKey, rate.Default)
			c.build(s)
			s.fabric.StartSM(1)
			cfg, err := config.Parse("config.toml", strings.NewReader(c.config))
			if err != nil {
				t.Fatal(err)
			}
			agent.New(cfg, agent.Options{Host: s}).RunOnce(t.Context()) // it joins, as the kernel would
			snapshot := agent.New(cfg, agent.Options{Host: s}).Check(t.Context())

			reasons := make(map[string]int)
			for _, entry := range snapshot.Groups {
				reasons[string(entry.Reason)]++
				for _, warning := range entry.Warnings {
					reasons[warning.Code]++
				}
			}
			var report strings.Builder
			fmt.Fprintln(&report, snapshot.Summary())
			if err := snapshot.WriteJSON(&report); err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(c.reasons, reasons); diff != "" || snapshot.Severity() != c.severity {
				t.Errorf("want %v; %s", c.severity, diff)
			}
			for _, phrase := range c.says {
				if !strings.Contains(report.String(), phrase) {
					t.Errorf("%q is missing", phrase)
				}
			}
			for _, phrase := range c.omit {
				if strings.Contains(report.String(), phrase) {
					t.Errorf("%q is misleading", phrase)
				}
			}
			t.Log(&report)
		})
	}
}
