package linux

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/internal/host"
	"ipoib-agent/internal/test/sysfs"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

func TestInterfacesAreMatchedByGUID(t *testing.T) {
	tree := sysfs.New(t)
	card := tree.Adapter("mlx4_0")
	one, two := card.Port(qdr), card.Port(qdr)
	one.Interface("storage", 0xffff)
	one.Bond("bond0")
	// Old drivers leave dev_port at 0 on both ports.
	tree.Write(two.Interface("ibp65s0d1.8001", 0x8001)+"/dev_port", "0")
	card.VirtualFunction("mlx4_1").Port(qdr).GUID(0).Interface("ib2", 0xffff)
	card.VirtualFunction("mlx4_2").Port(qdr).GUID(0).Interface("ib3", 0xffff)

	h := New(tree.Root)
	inventory := h.Scan(all)
	got := map[string]string{}
	for _, id := range inventory.Ports {
		port := h.Port(id)
		for _, i := range inventory.Interfaces {
			if i.On(&port) {
				got[id.String()] += i.Name + " " + i.MGID.String()
			}
		}
	}
	want := map[string]string{
		"mlx4_0/1": "storage ff12:401b:ffff::ffff:ffff", "mlx4_0/2": "ibp65s0d1.8001 ff12:401b:8001::ffff:ffff",
		"mlx4_1/1": "ib2 ff12:401b:ffff::ffff:ffff", "mlx4_2/1": "ib3 ff12:401b:ffff::ffff:ffff",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

// placement returns, for each interface, every watched port that it is on.
func placement(h *Host, watches func(string) bool) map[string]string {
	inventory := h.Scan(watches)
	got := map[string]string{}
	for _, i := range inventory.Interfaces {
		var ports []string
		for _, id := range inventory.Ports {
			if port := h.Port(id); i.On(&port) {
				ports = append(ports, id.String())
			}
		}
		got[i.Name] = strings.Join(ports, " ")
	}
	return got
}

func TestEachInterfaceIsOnOnePort(t *testing.T) {
	const alias = 0x0002c90300b20001
	for name, c := range map[string]struct {
		build     func(*sysfs.Tree)
		unwatched string
		want      map[string]string
	}{
		"planes that sort before and after their adapters": {
			build: func(t *sysfs.Tree) {
				one, two := t.RootPort(gen5, 16).ConnectX8("mlx5_0", "smi0"), t.RootPort(gen5, 16).ConnectX8("zz", "aa")
				one.Interface("ib0", 0xffff)
				one.NetlinkChild("ib0.8001", 0x8001)
				two.NetlinkChild("net1", 0x8001)
				two.Interface("ib1", 0xffff)
			},
			want: map[string]string{"ib0": "mlx5_0/1", "ib0.8001": "mlx5_0/1", "ib1": "zz/1", "net1": "zz/1"},
		},
		"planes whose mark cannot be read": {
			build: func(t *sysfs.Tree) {
				t.RootPort(gen5, 16).ConnectX8("zz", "aa").Interface("ib0", 0xffff)
				t.Break("sys/class/infiniband/aa/ports/1/cap_mask")
			},
			want: map[string]string{"ib0": "zz/1"},
		},
		"only the planes are watched": {
			build: func(t *sysfs.Tree) {
				port := t.RootPort(gen5, 16).ConnectX8("mlx5_0", "smi0")
				port.NetlinkChild("net1", 0x8001)
				port.Interface("ib0", 0xffff)
			},
			unwatched: "mlx5_0", want: map[string]string{"ib0": "", "net1": ""},
		},
		"virtual functions that were given one GUID": {
			build: func(t *sysfs.Tree) {
				card := t.Adapter("mlx5_0")
				for _, n := range []string{"1", "2", "3"} {
					port := card.VirtualFunction("mlx5_" + n).Port(qdr).GUID(alias)
					port.Interface("ib"+n, 0xffff)
					port.NetlinkChild("child"+n, 0x8001)
				}
			},
			unwatched: "mlx5_3",
			want:      map[string]string{"ib1": "mlx5_1/1", "child1": "mlx5_1/1", "ib2": "mlx5_2/1", "child2": "mlx5_2/1", "ib3": "", "child3": ""},
		},
		"aliases": {
			build: func(t *sysfs.Tree) {
				card := t.Adapter("mlx4_0")
				one, two, other := card.Port(qdr), card.Port(qdr), t.Adapter("mlx5_0").Port(qdr)
				one.Interface("ib0", 0xffff)
				one.Alias(alias).NetlinkChild("child", 0xffff)
				t.Write(two.Alias(alias+1).Interface("ib1", 0xffff)+"/dev_port", "0")
				other.Alias(alias+2).NetlinkChild("net1", 0xffff)
			},
			want: map[string]string{"ib0": "mlx4_0/1", "child": "mlx4_0/1", "ib1": "mlx4_0/2", "net1": "mlx5_0/1"},
		},
		"a container's child whose parent's index is in use here": {
			build: func(t *sysfs.Tree) {
				t.Adapter("mlx5_0").Port(qdr).Interface("net1", 0xffff)
				t.Write(t.Adapter("mlx5_1").Port(qdr).NetlinkChild("net2", 0x8001)+"/iflink", "11")
			},
			want: map[string]string{"net1": "mlx5_0/1", "net2": "mlx5_1/1"},
		},
		"a child of a function that has no GUID": {
			build: func(t *sysfs.Tree) {
				port := t.Adapter("mlx5_0").Port(qdr).GUID(0)
				port.Interface("ib0", 0xffff)
				port.NetlinkChild("child", 0x8001)
			},
			want: map[string]string{"ib0": "mlx5_0/1", "child": "mlx5_0/1"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			tree := sysfs.New(t)
			c.build(tree)
			h, watches := New(tree.Root), func(device string) bool { return device != c.unwatched }
			if diff := cmp.Diff(c.want, placement(h, watches)); diff != "" {
				t.Error(diff)
			}
			for _, i := range h.Scan(watches).Interfaces {
				if i.Unreadable != "" {
					t.Errorf("%s: %s", i.Name, i.Unreadable)
				}
			}
		})
	}
}

func TestInterfaceOnAnAlias(t *testing.T) {
	tree := sysfs.New(t)
	dir := tree.Adapter("mlx5_0").Port(qdr).Alias(0xa11a5).Interface("ib0", 0x8001)
	tree.Write(dir+"/mtu", "65520")
	tree.Write(dir+"/mode", "connected")
	want := []host.Interface{{
		Interface: mcast.Interface{Name: "ib0", Up: true, MTU: 65520, Mode: "connected"},
		Index:     11, PKey: 0x8001, MGID: mcast.BroadcastMGID(0x8001), GUID: 0xa11a5, Port: first,
	}}
	if diff := cmp.Diff(want, New(tree.Root).Scan(all).Interfaces); diff != "" {
		t.Error(diff)
	}
}

// Joining for such a GUID could put another host's port in the group.
func TestGUIDThatThePortDoesNotHave(t *testing.T) {
	tree := sysfs.New(t)
	port := tree.Adapter("mlx5_0").Port(qdr)
	port.Interface("ib0", 0xffff)
	foreign := *port
	foreign.GID = sa.NewGID(0xfe80<<48, 0xbad)
	foreign.Interface("ib1", 0xffff)
	foreign.NetlinkChild("ib2", 0x8001)
	tree.Write(foreign.Interface("ib3", 0xffff)+"/flags", "0x1002") // down, so it does no harm

	interfaces := New(tree.Root).Scan(all).Interfaces
	for n, marked := range []bool{false, true, true, false} {
		if i := interfaces[n]; i.Port != first || strings.Contains(i.Unreadable, "not in the GID table of its port mlx5_0/1") != marked {
			t.Errorf("%+v", i)
		}
	}
}

func TestFailedReadKeepsAnInterface(t *testing.T) {
	for _, file := range []string{"type", "ifindex", "address", "broadcast", "flags", "pkey", "iflink", "dev_port", "everything"} {
		for _, fault := range []string{"fails", "hangs", "is garbage"} {
			t.Run(file+" "+fault, func(t *testing.T) {
				t.Parallel()
				tree := sysfs.New(t)
				card := tree.Adapter("mlx4_0")
				card.Port(qdr)
				port := card.Port(qdr)
				dirs := []string{port.Interface("ib1", 0xffff), port.NetlinkChild("ib1.8001", 0x8001), "sys/class/net/bond0", "sys/class/net/eno1"}
				port.Bond("bond0")
				h := New(tree.Root)
				want := h.Scan(all).Interfaces

				files := []string{file}
				if file == "everything" {
					files = []string{"type", "ifindex", "address", "broadcast", "flags", "iflink"}
				}
				fresh := New(tree.Root)
				for n, dir := range dirs {
					for _, file := range files {
						if file == "pkey" && n > 0 {
							continue
						}
						path := dir + "/" + file
						switch tree.Write(path, "?"); fault {
						case "fails":
							tree.Break(path)
						case "hangs": // as it does once a first wait is over
							h.kernel.(*running).hanging[h.class("net", dir[strings.LastIndex(dir, "/")+1:], file)] = true
						}
					}
				}
				got := h.Scan(all).Interfaces
				for n, i := range got {
					if matters := file != "iflink" && file != "dev_port" && (file != "pkey" || n == 0); matters != (i.Unreadable != "") {
						t.Errorf("%s has Unreadable %q", i.Name, i.Unreadable)
					}
					got[n].Unreadable = ""
				}
				if diff := cmp.Diff(want, got); diff != "" || len(got) != 2 {
					t.Errorf("after a good scan: %s", diff)
				}
				if file == "everything" {
					return
				}
				if diff := cmp.Diff(map[string]string{"ib1": "mlx4_0/2", "ib1.8001": "mlx4_0/2"}, placement(fresh, all)); diff != "" {
					t.Errorf("at the first scan: %s", diff)
				}
			})
		}
	}
}

func TestInterfacesOutlastAFolderThatCannotBeListed(t *testing.T) {
	tree := sysfs.New(t)
	tree.Adapter("mlx5_0").Port(qdr).Interface("ib0", 0xffff)
	h := New(tree.Root)
	h.Scan(all)
	tree.Remove("sys/class/net")
	tree.Write("sys/class/net", "not a folder")
	if got := h.Scan(all).Interfaces; len(got) != 1 || got[0].Index != 11 || got[0].Unreadable == "" {
		t.Errorf("%+v", got)
	}
}

func TestWhatWasKnownFollowsTheIndex(t *testing.T) {
	tree := sysfs.New(t)
	port := tree.Adapter("mlx5_0").Port(qdr)
	dir := port.Interface("ib0", 0xffff)
	h := New(tree.Root)
	h.Scan(all)

	tree.Break(dir + "/address")
	tree.Move("sys/class/net/ib0", "sys/class/net/storage")
	if got := h.Scan(all).Interfaces; len(got) != 1 || got[0].Name != "storage" || got[0].GUID != port.GID.GUID() {
		t.Errorf("after a rename: %+v", got)
	}
	tree.Write(dir+"/ifindex", "99")
	if got := h.Scan(all).Interfaces; len(got) != 1 || got[0].GUID != 0 {
		t.Errorf("another interface of the same name: %+v", got)
	}
	tree.Remove(dir)
	if got := h.Scan(all).Interfaces; got != nil {
		t.Errorf("one that has gone: %+v", got)
	}
}
