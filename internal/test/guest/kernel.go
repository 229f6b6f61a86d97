package guest

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"ipoib-agent/internal/test/debian"
)

//go:embed module
var moduleSource embed.FS

// A Linux is one of the kernel series of Debian 12.
type Linux string

// The kernels that a guest can run.
const (
	Linux61  Linux = "6.1"
	Linux612 Linux = "6.12"
)

// packageSuffixes gives, for each kernel series, what follows "linux-image-" and "linux-headers-" in the names of the
// Debian packages that depend on the latest release of that series.
var packageSuffixes = map[Linux]string{Linux61: "amd64", Linux612: "6.12-amd64"}

// A kernel is a release of Linux, unpacked with its headers.
type kernel struct {
	root    debian.Root
	release string
}

func fetchKernel(tb testing.TB, series Linux) kernel {
	tb.Helper()
	suffix, ok := packageSuffixes[series]
	if !ok {
		tb.Fatalf("the lab has no Linux %s", series)
	}
	root := debian.UnpackKernel(tb, "linux-image-"+suffix, "linux-headers-"+suffix)
	releases, err := os.ReadDir(root.Path("lib/modules"))
	if err != nil || len(releases) != 1 {
		tb.Fatalf("want one kernel under %s, found %v: %v", root, releases, err)
	}
	return kernel{root, releases[0].Name()}
}

// image decompresses the kernel, and returns the path of the resulting vmlinux file. The guest would need several
// seconds to decompress it on an emulated processor.
func (k kernel) image(tb testing.TB, tools debian.Root) string {
	tb.Helper()
	dir := debian.Cached(tb, "vmlinux-"+k.release, func(dir string) error {
		packed, err := os.ReadFile(k.root.Path("boot/vmlinuz-" + k.release))
		if err != nil {
			return err
		}
		zstd := tools.Command("zstd", "--decompress") // zstd also reads xz, which older kernels use
		zstd.Stdin = bytes.NewReader(compressedPart(packed))
		image, err := zstd.Output()
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, "vmlinux"), image, 0o644)
	})
	return filepath.Join(dir, "vmlinux")
}

// compressedPart returns the compressed kernel that a bzImage contains. The header of Linux's x86 boot protocol says
// where it is.
func compressedPart(bzImage []byte) []byte {
	const (
		setupSectors  = 0x1f1
		payloadOffset = 0x248
		payloadLength = 0x24c
	)
	start := 512*(1+uint32(bzImage[setupSectors])) + binary.LittleEndian.Uint32(bzImage[payloadOffset:])
	length := binary.LittleEndian.Uint32(bzImage[payloadLength:])
	return bzImage[start : start+length-4] // the last four bytes are the kernel's size
}

// simhca builds simhca.ko, the driver of the simulated adapters, for this kernel, and returns the file's path.
func (k kernel) simhca(tb testing.TB, tools debian.Root) string {
	tb.Helper()
	sum := sha256.New()
	files, _ := fs.Glob(moduleSource, "module/*") // embedded files cannot fail
	for _, name := range files {
		text, _ := moduleSource.ReadFile(name)
		fmt.Fprintf(sum, "%s %q", name, text)
	}
	dir := debian.Cached(tb, fmt.Sprintf("simhca-%s-%.8x", k.release, sum.Sum(nil)), func(dir string) error {
		if err := os.CopyFS(dir, moduleSource); err != nil {
			return err
		}
		// The Makefile in the amd64 headers only includes that of the "common" headers, by an absolute path that is
		// wrong for unpacked packages. So make is given the common Makefile directly.
		headers := k.root.Path("usr/src/linux-headers-" + k.release)
		common := strings.TrimSuffix(headers, "amd64") + "common"
		build := tools.Command("make", "-j2", "-f", common+"/Makefile", "-C", headers,
			// Leave out the BTF debug data, which would need the tool pahole.
			"CC=gcc", "CONFIG_DEBUG_INFO_BTF_MODULES=", "M="+dir+"/module", "modules")
		if out, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("%w\n%s", err, out)
		}
		return nil
	})
	return filepath.Join(dir, "module", "simhca.ko")
}
