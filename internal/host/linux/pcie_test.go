package linux

import (
	"strings"
	"testing"

	"ipoib-agent/internal/host/verdict"
	"ipoib-agent/internal/test/sysfs"
	"ipoib-agent/rate"
)

const (
	gen1 = "2.5 GT/s PCIe"
	gen2 = "5.0 GT/s PCIe"
	gen3 = "8 GT/s" // as old kernels write it
	gen4 = "16.0 GT/s PCIe"
	gen5 = "32.0 GT/s PCIe"
	gen6 = "64.0 GT/s PCIe"
)

// behindOwnSwitch returns a ConnectX-8 whose card begins at edge.
func behindOwnSwitch(edge *sysfs.PCI) *sysfs.PCI {
	return edge.ID(mellanox, 0x197c).Child(gen6, 16).ID(mellanox, 0x197c).Child(gen6, 16).ID(mellanox, connectX8)
}

func TestPCIe(t *testing.T) {
	for name, c := range map[string]struct {
		build func(*sysfs.Tree) *sysfs.PCI
		speed rate.Speed
		want  string
	}{
		"trained slow": {
			func(t *sysfs.Tree) *sysfs.PCI { return t.RootPort(gen3, 16).Child(gen2, 8).Trained(gen1, 8) }, rate.QDR,
			"0000:02:00.0 trained at 2.5 GT/s x8, though both ends can do 5 GT/s x8: it carries 16 Gb/s of the InfiniBand link's 32",
		},
		"trained narrow, yet enough": {
			func(t *sysfs.Tree) *sysfs.PCI { return t.RootPort(gen4, 16).Child(gen4, 16).Trained(gen4, 8) }, rate.EDR,
			"126 Gb/s, still enough for the InfiniBand link's 100",
		},
		"the uplink of a switch trained low": {
			func(t *sysfs.Tree) *sysfs.PCI {
				return t.RootPort(gen4, 16).Child(gen4, 16).Trained(gen4, 4).Child(gen4, 16).Child(gen4, 16)
			}, rate.HDR,
			"0000:02:00.0 trained at 16 GT/s x4",
		},
		"a slot that is simply slower": {
			func(t *sysfs.Tree) *sysfs.PCI { return t.RootPort(gen3, 16).Child(gen4, 16).Trained(gen3, 16) }, rate.HDR,
			"offers only 8 GT/s x16 to an adapter that can do 16 GT/s x16: it carries 126 Gb/s of the InfiniBand link's 200",
		},
		"a slower slot that is fast enough": {
			func(t *sysfs.Tree) *sysfs.PCI { return t.RootPort(gen3, 16).Child(gen4, 16).Trained(gen3, 16) }, rate.EDR, "",
		},
		"an old card in a new slot": {
			func(t *sysfs.Tree) *sysfs.PCI { return t.RootPort(gen4, 16).Child(gen2, 8) }, rate.FDR, "",
		},
		"the switch inside an adapter": {
			func(t *sysfs.Tree) *sysfs.PCI { return behindOwnSwitch(t.RootPort(gen5, 16).Child(gen5, 16)) }, rate.XDR, "",
		},
		"such an adapter trained narrow": {
			func(t *sysfs.Tree) *sysfs.PCI {
				return behindOwnSwitch(t.RootPort(gen5, 16).Child(gen5, 16).Trained(gen5, 8))
			}, rate.XDR,
			"0000:02:00.0 trained at 32 GT/s x8, though both ends can do 32 GT/s x16",
		},
		"or its inner link did": {
			func(t *sysfs.Tree) *sysfs.PCI {
				return behindOwnSwitch(t.RootPort(gen5, 16).Child(gen5, 16)).Trained(gen4, 16)
			}, rate.XDR,
			"0000:04:00.0 trained at 16 GT/s x16",
		},
		"such an adapter in a slower slot": {
			func(t *sysfs.Tree) *sysfs.PCI {
				return behindOwnSwitch(t.RootPort(gen4, 16).Child(gen5, 16).Trained(gen4, 16))
			}, rate.XDR,
			"offers only 16 GT/s x16 to an adapter that can do 32 GT/s x16",
		},
		"such an adapter with a GPU on its switch": {
			func(t *sysfs.Tree) *sysfs.PCI {
				edge := t.RootPort(gen5, 16).Child(gen6, 16).Trained(gen5, 16)
				t.Write(edge.Child(gen6, 16).Child(gen6, 16).Dir+"/class", "0x030200")
				return behindOwnSwitch(edge)
			}, rate.XDR, "",
		},
		"a switch on the board with a narrow uplink": {
			func(t *sysfs.Tree) *sysfs.PCI {
				return t.RootPort(gen4, 8).Child(gen4, 8).ID(0x1000, 0xc010).Child(gen4, 16).ID(0x1000, 0xc010).Child(gen4, 16)
			}, rate.HDR,
			"offers only 16 GT/s x8 to an adapter that can do 16 GT/s x16",
		},
		"passed through, under bridges that claim less than it runs at": {
			func(t *sysfs.Tree) *sysfs.PCI {
				return t.RootPort(gen4, 32).Child(gen1, 1).Child(gen1, 1).Child(gen5, 16)
			}, rate.NDR, "",
		},
		"passed through, under a root port that claims less": {
			func(t *sysfs.Tree) *sysfs.PCI { return t.RootPort(gen4, 32).Child(gen6, 16).Trained(gen5, 16) }, rate.XDR, "",
		},
		"passed through from a slower slot, under QEMU's root port": {
			func(t *sysfs.Tree) *sysfs.PCI {
				return t.RootPort(gen4, 32).ID(0x1b36, 0x000c).Child(gen4, 16).Trained(gen3, 16)
			}, rate.EDR, "",
		},
		"the same under VMware's": {
			func(t *sysfs.Tree) *sysfs.PCI {
				return t.RootPort(gen5, 32).ID(0x15ad, 0x07a0).Child(gen4, 16).Trained(gen3, 16)
			}, rate.EDR, "",
		},
		"passed through, with a link that QEMU's switch has made up too": {
			func(t *sysfs.Tree) *sysfs.PCI {
				return t.RootPort(gen1, 1).Child(gen1, 1).Child(gen1, 1).ID(0x104c, 0x8233).Child(gen5, 16).Trained(gen1, 1)
			}, rate.NDR, "",
		},
		"a speed that is not known": {
			func(t *sysfs.Tree) *sysfs.PCI { return t.RootPort(gen4, 16).Child(gen4, 16).Trained("Unknown", 255) }, rate.HDR, "",
		},
	} {
		tree := sysfs.New(t)
		c.build(tree).Adapter("mlx5_0").Port(qdr)
		warning := verdict.PCIe(New(tree.Root).Inspect(first, nil).PCIe, rate.Link{Width: 4, Speed: c.speed})
		if (warning.Code != "") != (c.want != "") || !strings.Contains(warning.Message, c.want) {
			t.Errorf("%s: got %q, want %q", name, warning.Message, c.want)
		}
	}
}
