package guest

import (
	"bytes"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"ipoib-agent/internal/test/debian"
)

//go:embed rootfs
var rootfs embed.FS

// systemPackages make up the guest, whose whole file system is its initramfs.
var systemPackages = []string{"systemd", "kmod", "iproute2", "iputils-ping", "dash", "busybox-static"}

// leftOut has patterns for the files of Debian's packages that are not put into the guest: large folders that it does
// not need, and the units and generators that systemd would start at boot.
var leftOut = []string{
	"usr/share", "usr/lib/*/gconv",
	"lib/systemd/system/*.wants", "lib/systemd/system-generators",
}

// kernelModules names the modules of Debian's kernel that are copied into the guest, so that it can load them.
var kernelModules = []string{
	"virtio", "virtio_ring", "virtio_pci", "virtio_pci_legacy_dev", "virtio_pci_modern_dev", "virtio_console",
	"ib_core", "ib_umad", "ib_cm", "ib_ipoib",
	"autofs4", "bonding", "tls", "overlay", "veth", "vrf",
	"rdma_rxe", "ib_uverbs", "udp_tunnel", "ip6_udp_tunnel", "crc32_generic", "dummy",
}

const blockSize = 64 << 10

// An archive is a cpio archive being written, in the "newc" format. When it is unpacked, a later entry replaces an
// earlier one of the same name. The first error in adding files is stored, and close returns it.
type archive struct {
	data bytes.Buffer
	has  map[string]bool // the paths that this archive and earlier ones put into the guest
	err  error
}

// addPackages adds the files of the Debian packages unpacked at root, except those that match leftOut and those that
// this or an earlier archive has already put into the guest.
func (a *archive) addPackages(root debian.Root) {
	a.addTree(os.DirFS(string(root)), ".", func(name string, entry fs.DirEntry) bool {
		return (entry.IsDir() || !a.has[name]) && !slices.ContainsFunc(leftOut, func(pattern string) bool {
			match, _ := path.Match(pattern, name) // the patterns are well formed
			return match
		})
	})
}

// addRootfs adds the files of the embedded folder rootfs, which this package supplies for the guest.
func (a *archive) addRootfs() {
	own, _ := fs.Sub(rootfs, "rootfs") // Sub fails only on an invalid path
	a.addTree(own, ".", func(string, fs.DirEntry) bool { return true })
}

func (a *archive) addModules(k kernel) {
	a.addTree(os.DirFS(string(k.root)), "lib/modules", func(_ string, entry fs.DirEntry) bool {
		name, _, _ := strings.Cut(entry.Name(), ".")
		return entry.IsDir() || name == "modules" || slices.Contains(kernelModules, name)
	})
}

func (a *archive) addTree(tree fs.FS, top string, wanted func(string, fs.DirEntry) bool) {
	a.keep(fs.WalkDir(tree, top, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case !wanted(name, entry):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case entry.Type() == fs.ModeSymlink:
			target, err := fs.ReadLink(tree, name)
			a.add(name, syscall.S_IFLNK|0o777, []byte(target))
			return err
		case entry.Type().IsRegular():
			content, err := fs.ReadFile(tree, name)
			a.addFile(name, content)
			return err
		}
		return nil
	}))
}

// addFile adds a regular file to the archive. Embedded files have no mode, so the file is made executable if its
// content begins like an ELF program or a script.
func (a *archive) addFile(name string, content []byte) {
	mode := uint32(0o644)
	if magic := string(content[:min(4, len(content))]); magic == "\x7fELF" || strings.HasPrefix(magic, "#!") {
		mode = 0o755
	}
	a.add(name, syscall.S_IFREG|mode, content)
}

func (a *archive) addHostFile(name, from string) {
	content, err := os.ReadFile(from)
	a.keep(err)
	a.addFile(strings.TrimPrefix(name, "/"), content)
}

func (a *archive) add(name string, mode uint32, content []byte) {
	if dir := path.Dir(name); dir != "." && !a.has[dir] {
		a.add(dir, syscall.S_IFDIR|0o755, nil)
	}
	a.has[name] = true
	// The fields: inode, mode, owner, group, links, time, size, two pairs of
	// device numbers, the name's size, a checksum.
	header := "070701"
	for _, field := range []int{0, int(mode), 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0} {
		header += fmt.Sprintf("%08x", field)
	}
	for _, part := range [][]byte{[]byte(header + name + "\x00"), content} {
		a.data.Write(part)
		a.pad(4)
	}
}

func (a *archive) keep(err error) {
	if a.err == nil {
		a.err = err
	}
}

func (a *archive) pad(multiple int) {
	a.data.Write(make([]byte, -a.data.Len()&(multiple-1)))
}

// close ends the archive with cpio's trailer, pads it to a multiple of blockSize, and returns its bytes.
func (a *archive) close() ([]byte, error) {
	a.add("TRAILER!!!", 0, nil)
	a.pad(blockSize)
	return a.data.Bytes(), a.err
}
