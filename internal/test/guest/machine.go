// Package guest runs Debian's kernel and systemd under QEMU, with InfiniBand adapters whose ports are nodes of a
// simulated fabric. Tests use it to run the agent against the real ib_core, ib_umad and ib_ipoib. docs/kernel-lab.md
// shows how the parts fit together.
package guest

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"ipoib-agent/internal/test/debian"
)

var toolPackages = []string{
	"qemu-system-x86", "qemu-system-common", "qemu-system-data", "seabios",
	"make", "libelf1", "zstd",
}

var kernelArguments = []string{
	"console=ttyS0", "quiet", "panic=-1",
	"printk.devkmsg=on", // programs may write to /dev/kmsg without a rate limit
	"no_timer_check",    // the kernel's check of its timer panics when QEMU's host is busy
	"norandmaps",        // fixed addresses let QEMU reuse the code that it has already translated
	"init_on_alloc=0",
	"mitigations=off", "cryptomgr.notests", "tsc=reliable",
	"systemd.show_status=0",
	"lab_guest=1",
}

// A Machine is a running guest. It outlives the test that boots it, so that
// many tests can take turns on one boot.
type Machine struct {
	qemu    *exec.Cmd
	console console
	wire    *wire
	uploads net.Conn
	has     map[string]bool // the paths that cpio archives have already put into the guest

	mu      sync.Mutex // the guest runs one command at a time
	shell   net.Conn
	answers *bufio.Reader
}

// Boot starts a guest and waits for its shell. The keys of files are paths in
// the guest, and the values are the files of this host to put there.
func Boot(tb testing.TB, series Linux, files map[string]string) *Machine {
	tb.Helper()
	tools := debian.Unpack(tb, toolPackages...)
	k := fetchKernel(tb, series)

	initrd := filepath.Join(tb.TempDir(), "initramfs")
	system := &archive{has: map[string]bool{}}
	system.addPackages(debian.UnpackSystem(tb, systemPackages...))
	system.addRootfs()
	system.addModules(k)
	system.addHostFile("lib/modules/"+k.release+"/simhca.ko", k.simhca(tb, tools))
	for name, from := range files {
		system.addHostFile(name, from)
	}
	data, err := system.close()
	must(tb, err)
	must(tb, os.WriteFile(initrd, data, 0o644))

	shell, guestShell := socketPair(tb)
	defer guestShell.Close()
	frames, guestFrames := socketPair(tb)
	defer guestFrames.Close()
	uploads, guestUploads := socketPair(tb)
	defer guestUploads.Close()

	m := &Machine{
		qemu:    qemu(tb, tools, k.image(tb, tools), initrd),
		uploads: uploads,
		has:     system.has,
		shell:   shell,
		answers: bufio.NewReader(shell),
	}
	m.qemu.ExtraFiles = []*os.File{guestShell, guestFrames, guestUploads}
	m.qemu.Stdout = &m.console
	m.qemu.Stderr = &m.console
	must(tb, m.qemu.Start())
	m.wire = newWire(frames)

	// From here on, the console shows all but the kernel's debug messages.
	if out, status, err := m.run("dmesg -n 7"); err != nil || status != 0 {
		m.Close()
		tb.Fatalf("the guest did not boot: %v %s\n%s", err, out, m.Console())
	}
	return m
}

// qemu prepares a machine with no network and no disk. Its console is standard
// output, and its three virtio ports are descriptors 3 to 5.
func qemu(tb testing.TB, tools debian.Root, image, initrd string) *exec.Cmd {
	tb.Helper()
	cmd := tools.Command("qemu-system-x86_64",
		"-accel", "tcg", "-m", "1G", "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none",
		"-L", tools.Path("usr/share/seabios"), "-L", tools.Path("usr/share/qemu"),
		"-kernel", image, "-initrd", initrd, "-append", strings.Join(kernelArguments, " "),
		"-serial", "stdio", "-device", "virtio-serial")
	for i, name := range []string{"shell", "wire", "uploads"} {
		cmd.Args = append(cmd.Args,
			"-chardev", fmt.Sprintf("socket,id=%s,fd=%d", name, 3+i),
			"-device", fmt.Sprintf("virtserialport,chardev=%s,name=%[1]s", name))
	}
	plugins, _ := filepath.Glob(tools.Path("usr/lib/*-linux-gnu*/qemu")) // fails only on a bad pattern
	if len(plugins) != 1 {
		tb.Fatalf("want one folder of QEMU modules under %s, found %v", tools, plugins)
	}
	cmd.Env = append(cmd.Env, "QEMU_MODULE_DIR="+plugins[0])
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Close kills the guest.
func (m *Machine) Close() {
	_ = m.qemu.Process.Kill() // QEMU may have died already
	_ = m.qemu.Wait()         // a killed process never exits cleanly
	m.shell.Close()
	m.uploads.Close()
	m.wire.close()
}

// Console returns all that the guest has printed: the kernel's log, with what
// programs wrote to /dev/kmsg.
func (m *Machine) Console() string { return m.console.String() }

type console struct {
	mu   sync.Mutex
	text strings.Builder
}

func (c *console) Write(b []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.text.WriteString(strings.ReplaceAll(string(b), "\r", ""))
	return len(b), nil
}

func (c *console) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.text.String()
}

func socketPair(tb testing.TB) (ours net.Conn, theirs *os.File) {
	tb.Helper()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	must(tb, err)
	file := os.NewFile(uintptr(fds[0]), "host")
	defer file.Close()
	ours, err = net.FileConn(file)
	must(tb, err)
	return ours, os.NewFile(uintptr(fds[1]), "guest")
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
