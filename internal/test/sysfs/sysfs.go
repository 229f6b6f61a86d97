// Package sysfs builds trees that are shaped like the sysfs of real hosts, with
// the kernel's own links and file formats.
package sysfs

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"ipoib-agent/sa"
)

// A Tree is a temporary folder that stands in for the root directory of a host. It has a sysfs, but no /dev.
type Tree struct {
	Root string

	tb                       testing.TB
	slots, ports, interfaces int
}

// New returns a Tree that has only a loopback and an Ethernet interface.
func New(tb testing.TB) *Tree {
	t := &Tree{Root: tb.TempDir(), tb: tb}
	t.Write("sys/class/net/lo/type", "772")
	t.Write("sys/class/net/eno1/type", "1")
	t.Write("sys/class/net/bonding_masters", "")
	return t
}

// Write creates or replaces a file, whose name is relative to the tree's root. It appends a newline to the content.
func (t *Tree) Write(name, content string) {
	t.tb.Helper()
	path := filepath.Join(t.Root, name)
	t.must(os.MkdirAll(filepath.Dir(path), 0o755))
	t.must(os.WriteFile(path+".new", []byte(content+"\n"), 0o644))
	t.must(os.Rename(path+".new", path)) // renaming keeps a reader from seeing a half-written file
}

// Remove deletes a file or folder.
func (t *Tree) Remove(name string) { t.must(os.RemoveAll(filepath.Join(t.Root, name))) }

// Move renames a file, folder or link.
func (t *Tree) Move(from, to string) {
	t.must(os.Rename(filepath.Join(t.Root, from), filepath.Join(t.Root, to)))
}

// Break makes reading a file fail.
func (t *Tree) Break(name string) {
	t.Remove(name)
	t.must(os.Mkdir(filepath.Join(t.Root, name), 0o755))
}

// Hang makes reading a file block until the test ends, as dead firmware does.
func (t *Tree) Hang(name string) {
	path := filepath.Join(t.Root, name)
	t.Remove(name)
	t.must(syscall.Mkfifo(path, 0o644))
	writer, err := os.OpenFile(path, os.O_RDWR, 0)
	t.must(err)
	t.tb.Cleanup(func() {
		os.Remove(path) // remove the pipe first, or a late reader would wait for a writer for ever
		writer.Close()
	})
}

func (t *Tree) link(name, target string) {
	t.tb.Helper()
	relative, err := filepath.Rel(filepath.Dir(name), target)
	t.must(err)
	t.must(os.MkdirAll(filepath.Join(t.Root, filepath.Dir(name)), 0o755))
	t.must(os.Symlink(relative, filepath.Join(t.Root, name)))
}

func (t *Tree) must(err error) {
	t.tb.Helper()
	if err != nil {
		t.tb.Fatal(err)
	}
}

// A PCI is a device on the PCIe bus.
type PCI struct {
	tree *Tree
	Dir  string
}

// RootPort adds a PCIe root port with the given maximum speed, such as "16.0 GT/s PCIe", and maximum width.
func (t *Tree) RootPort(speed string, width int) *PCI {
	return (&PCI{t, "sys/devices/pci0000:00"}).Child(speed, width)
}

// Child adds a PCIe device beneath p. The new device has the given maximum speed and width, and its link runs at both.
func (p *PCI) Child(speed string, width int) *PCI {
	t := p.tree
	t.slots++
	child := &PCI{t, fmt.Sprintf("%s/0000:%02x:%02x.0", p.Dir, t.slots%256, t.slots/256)}
	t.Write(child.Dir+"/max_link_speed", speed)
	t.Write(child.Dir+"/max_link_width", strconv.Itoa(width))
	return child.Trained(speed, width)
}

// Trained sets the speed and width at which p's PCIe link currently runs.
func (p *PCI) Trained(speed string, width int) *PCI {
	p.tree.Write(p.Dir+"/current_link_speed", speed)
	p.tree.Write(p.Dir+"/current_link_width", strconv.Itoa(width))
	return p
}

// ID sets p's vendor and device ID.
func (p *PCI) ID(vendor, device uint16) *PCI {
	p.tree.Write(p.Dir+"/vendor", fmt.Sprintf("%#04x", vendor))
	p.tree.Write(p.Dir+"/device", fmt.Sprintf("%#04x", device))
	return p
}

// Driver binds p to a driver.
func (p *PCI) Driver(name string) *PCI {
	p.tree.link(p.Dir+"/driver", "sys/bus/pci/drivers/"+name)
	return p
}

// ConnectX8 adds a healthy ConnectX-8 adapter beneath p, behind the adapter's own PCIe switch. The adapter appears as
// two RDMA devices. The device called name has one ordinary port, which is returned. The device called planesName has a
// management-only port for each of the adapter's four planes.
func (p *PCI) ConnectX8(name, planesName string) *Port {
	const gen5, gen6 = "32.0 GT/s PCIe", "64.0 GT/s PCIe"
	function := p.Child(gen5, 16).ID(0x15b3, 0x197c).Child(gen6, 16).ID(0x15b3, 0x197c).Child(gen6, 16).ID(0x15b3, 0x1023)
	port := function.Adapter(name).Port("800 Gb/sec (4X XDR)").Set("cap_mask", "0xa751ec48").Set("lid", "0x2a")
	planes := function.Adapter(planesName)
	for range 4 {
		planes.Port("200 Gb/sec (1X XDR)").GUID(port.GID.GUID()).Set("cap_mask", "0xa750e848").Set("lid", "0x2a")
	}
	return port
}

// A Device is an RDMA device.
type Device struct {
	*PCI
	Name  string
	ports int
}

// Adapter adds an RDMA device beneath a new PCIe root port, which has the same speed and width as the device.
func (t *Tree) Adapter(name string) *Device {
	return t.RootPort("16.0 GT/s PCIe", 16).Child("16.0 GT/s PCIe", 16).Adapter(name)
}

// Adapter makes p an RDMA device.
func (p *PCI) Adapter(name string) *Device {
	dir := p.Dir + "/infiniband/" + name
	p.tree.link(dir+"/device", p.Dir)
	p.tree.link("sys/class/infiniband/"+name, dir)
	return &Device{PCI: p, Name: name}
}

// VirtualFunction adds a virtual function of d.
func (d *Device) VirtualFunction(name string) *Device {
	vf := (&PCI{d.tree, filepath.Dir(d.Dir)}).Child("16.0 GT/s PCIe", 16).Trained("Unknown", 0)
	d.tree.link(vf.Dir+"/physfn", d.Dir)
	return vf.Adapter(name)
}

// A Port is a port of a Device.
type Port struct {
	device *Device
	Dir    string
	number int
	GID    sa.GID
	index  int // the ifindex of the port's first interface, which is the parent of its child interfaces
}

// Port adds an Active InfiniBand port of a rate such as "40 Gb/sec (4X QDR)".
// It is a full member of the default partition.
func (d *Device) Port(rate string) *Port {
	t := d.tree
	d.ports++
	t.ports++
	p := &Port{device: d, number: d.ports, Dir: fmt.Sprintf("sys/class/infiniband/%s/ports/%d", d.Name, d.ports)}
	umad := fmt.Sprintf("sys/class/infiniband_mad/umad%d/", t.ports-1)
	for _, dir := range []string{umad, strings.Replace(umad, "umad", "issm", 1)} {
		t.Write(dir+"ibdev", d.Name)
		t.Write(dir+"port", strconv.Itoa(p.number))
	}
	return p.GUID(0x0002c90300a10000+sa.GUID(t.ports)).PKeys(sa.DefaultPKey).
		Set("link_layer", "InfiniBand").Set("state", "4: ACTIVE").Set("phys_state", "5: LinkUp").Set("rate", rate).
		Set("lid", fmt.Sprintf("%#x", 16+t.ports)).Set("sm_lid", "0x1").Set("sm_sl", "0").Set("cap_mask", "0xa651e848")
}

// Set writes one of the port's files.
func (p *Port) Set(name, content string) *Port {
	p.device.tree.Write(p.Dir+"/"+name, content)
	return p
}

// GUID sets the port's GUID.
func (p *Port) GUID(guid sa.GUID) *Port {
	p.GID = sa.NewGID(0xfe80<<48, guid)
	return p.Set("gids/0", colons(p.GID[:], 2))
}

// Alias puts a second GUID in the port's GID table, after an unused slot. It returns a copy of the Port with the alias
// GID, so that interfaces added to the copy have that GID in their hardware address.
func (p *Port) Alias(guid sa.GUID) *Port {
	alias := *p
	alias.GID = sa.NewGID(0xfe80<<48, guid)
	p.Set("gids/1", colons(make([]byte, 16), 2)).Set("gids/2", colons(alias.GID[:], 2))
	return &alias
}

// PKeys writes the port's P_Key table: the given keys, followed by three unused slots.
func (p *Port) PKeys(table ...sa.PKey) *Port {
	for slot, key := range append(table, 0, 0x8000, 0) {
		p.Set("pkeys/"+strconv.Itoa(slot), key.String())
	}
	return p
}

// Unplugged makes the port look as one with no cable does.
func (p *Port) Unplugged() *Port {
	return p.Set("state", "1: DOWN").Set("phys_state", "2: Polling").Set("rate", "10 Gb/sec (4X SDR)").
		Set("lid", "0xffff").Set("sm_lid", "0x0")
}

// Interface adds an IPoIB interface that is up and has carrier, and returns its folder.
func (p *Port) Interface(name string, pkey sa.PKey) string {
	t := p.device.tree
	t.interfaces++
	p.index = cmp.Or(p.index, 10+t.interfaces)
	dir := p.device.Dir + "/net/" + name
	t.link(dir+"/device", p.device.Dir)
	t.link("sys/class/net/"+name, dir)
	for file, content := range map[string]string{
		"type": "32", "pkey": pkey.String(), "flags": "0x1003", "carrier": "1", "mtu": "2044", "mode": "datagram",
		"carrier_up_count": "1", "carrier_down_count": "0",
		"dev_port": strconv.Itoa(p.number - 1), "ifindex": strconv.Itoa(10 + t.interfaces),
		"address": "00:00:10:87:" + colons(p.GID[:], 1),
		"broadcast": fmt.Sprintf("00:ff:ff:ff:ff:12:40:1b:%02x:%02x:00:00:00:00:00:00:ff:ff:ff:ff",
			byte(pkey>>8), byte(pkey)),
	} {
		t.Write(dir+"/"+file, content)
	}
	return dir
}

// NetlinkChild adds a child interface as `ip link add` makes it: without the files pkey and mode, and without the link
// to a device. If the port has no interface yet, the child looks as if its parent were in another network namespace.
func (p *Port) NetlinkChild(name string, pkey sa.PKey) string {
	parent := p.index
	t := p.device.tree
	dir := p.Interface(name, pkey)
	p.index = parent
	for _, file := range []string{"pkey", "mode", "device"} {
		t.Remove(dir + "/" + file)
	}
	t.Write(dir+"/iflink", strconv.Itoa(cmp.Or(parent, 3)))
	return dir
}

// Bond adds a bond that has the port's hardware address, as a real bond takes it from a member. The bond lists no
// members, like one in an incomplete copy of sysfs.
func (p *Port) Bond(name string) {
	t := p.device.tree
	t.Bond(name, "active-backup")
	t.Remove("sys/class/net/" + name + "/bonding/slaves")
	t.Write("sys/class/net/"+name+"/type", "32")
	t.Write("sys/class/net/"+name+"/address", "00:00:10:87:"+colons(p.GID[:], 1))
}

// Bond adds a bond that is up. Its first member is the active one, and the bond has that member's type and hardware
// address.
func (t *Tree) Bond(name, mode string, members ...string) {
	t.interfaces++
	dir := "sys/devices/virtual/net/" + name
	index := strconv.Itoa(10 + t.interfaces)
	t.link("sys/class/net/"+name, dir)
	files := map[string]string{
		"type": "1", "flags": "0x1403", "carrier": "0", "mtu": "2044", "ifindex": index, "iflink": index,
		"bonding/mode": mode + " 1", "bonding/slaves": strings.Join(members, " "), "bonding/active_slave": "",
	}
	if len(members) > 0 {
		files["type"] = "32"
		files["carrier"] = "1"
		files["bonding/active_slave"] = members[0]
		files["address"] = t.read("sys/class/net/" + members[0] + "/address")
	}
	for file, content := range files {
		t.Write(dir+"/"+file, content)
	}
	for _, member := range members {
		t.link("sys/class/net/"+member+"/master", dir)
	}
	const list = "sys/class/net/bonding_masters"
	t.Write(list, strings.TrimSpace(t.read(list)+" "+name))
}

func (t *Tree) read(name string) string {
	content, err := os.ReadFile(filepath.Join(t.Root, name))
	t.must(err)
	return strings.TrimSpace(string(content))
}

func colons(b []byte, size int) string {
	var parts []string
	for ; len(b) > 0; b = b[size:] {
		parts = append(parts, fmt.Sprintf("%x", b[:size]))
	}
	return strings.Join(parts, ":")
}
