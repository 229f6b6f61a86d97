package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

// A rack is some hosts n1, n2 and so on, on a real OpenSM. The port of n1 has
// the GUID 0x1001, that of n2 0x2001.
type rack struct {
	*lab.Fabric
	t     *testing.T
	nodes []string
}

func newRack(t *testing.T, spec lab.Spec, links ...string) rack {
	nodes := []string{"sm", "standby"}
	for i, link := range links {
		name := fmt.Sprint("n", i+1)
		first, second, _ := strings.Cut(link, " ")
		spec.Hosts = append(spec.Hosts, lab.Host{Name: name, Description: name + " mlx5_0", Link: first, SecondLink: second, GUID: sa.GUID(i+1) << 12})
		nodes = append(nodes, name)
	}
	return rack{startFabric(t, spec), t, nodes}
}

// joinAll lets the first port of each host try to join, as its kernel would.
func (r rack) joinAll(pkey sa.PKey) {
	for _, node := range r.nodes {
		c := r.Dial(node)
		_, _ = c.Set(r.t.Context(), c.Call, c.JoinRecord(c.Port.GID.GUID(), pkey), lab.JoinMask) // fabric tells what came of it
		c.Close()
	}
}

// The fabrics of these tests stay as they are, so the second look need not wait.
func init() { waitToLookAgain = func() {} }

func (r rack) look(args ...string) result {
	return call(r.t, append([]string{"fabric", "--ibsim", "n1"}, args...)...)
}

func (r rack) wantHostList(code int, list string, args ...string) {
	r.t.Helper()
	if got := r.look(append(args, "--hostlist")...).want(code).stdout; got != list {
		r.t.Errorf("%q lists %q, want %q", args, got, list)
	}
}

func writePartitions(t *testing.T, conf string) string {
	path := filepath.Join(t.TempDir(), "partitions.conf")
	lab.WriteFile(t, path, conf+"\n")
	return path
}

func TestFabricOfTwoGenerationsIsCleanUntilALinkLosesLanes(t *testing.T) {
	r := newRack(t, lab.Spec{Partitions: "Default=0x7fff,ipoib,rate=7 : ALL=full;", Options: "force_link_width 0"},
		"4xHDR", "4xEDR", "4xQDR", "2xHDR", "4xEDR 4xEDR")
	r.joinAll(sa.DefaultPKey)
	r.look().want(0, "OK: no host is out", "7 of 8 ports in the group", "safe 40 Gb/s (rate=7), MTU 2048", "which is normal: n5", "of the switches' 1,024")
	r.wantHostList(0, "")
	r.look("--rate", "40").want(0, "OK: no host is out of its group; with 40 Gb/s, no port would be locked out")
	r.look("--rate", "HDR", "--node", "N2").want(2, "1 port would be locked out: n2 n2 mlx5_0 port 1 4xEDR (100 Gb/s) to leaf0 port 4")
	r.wantHostList(2, "n[2-5],sm,standby\n", "--rate", "200")
	r.look("--node", "n9").want(3, `matches "n9"`)

	r.Console(`Unlink "n5"[2]`)
	lab.Eventually(t, "the SM to miss the second port", func() bool { return strings.Contains(r.look().stdout, "7 of 7 ports") })

	r.Leave("n3", sa.DefaultPKey)
	r.wantHostList(1, "n3\n")

	// In ibsim, whatever the SM writes to the switch's end trains the link anew.
	var last result
	lab.Eventually(t, "the SM to see a link of one lane", func() bool {
		r.EnableLanes("n3", 1)
		r.SM.Signal(syscall.SIGHUP)
		last = r.look()
		return last.code == 2
	})
	last.want(2, "1 port is too slow for the group: n3", "hint: plug the cable",
		"1 link runs at 1xQDR, though both ends can do 4xQDR: n3 mlx5_0 port 1 to leaf0 port 5")
	if strings.Contains(last.stdout, "--diff") {
		t.Errorf("one bad cable gets a command that slows every host:\n%s", last.stdout)
	}
}

func TestFabricSaysWhatItCannotSee(t *testing.T) {
	conf := "Default=0x7fff : ALL=limited, SELF=full;\nip=1,ipoib : ALL_CAS=full;\nrdma=2 : 0x1001=full, 0x2001=full;\n" +
		"st=3,ipoib : 0x2001=full, 0x3001=limited, 0x4001=limited;"
	r := newRack(t, lab.Spec{Partitions: conf}, "4xEDR", "4xEDR", "4xEDR", "4xEDR")
	r.joinAll(0x8001)
	r.joinAll(0x8003)

	r.look().want(0, "0x8001: 6 of 6 ports", "0x8002: 2 ports; no broadcast group", "limited member of 0xffff", "does not show this port the switches")
	if out := r.look("--json", "--rate", "400").stdout; strings.Contains(out, `"peer`) || strings.Contains(out, `"capacity"`) {
		t.Errorf("switches that cannot be seen are in:\n%s", out)
	}
	r.look("--pkey", "0x8002").want(2, "0x8002 has no broadcast group")
	r.look("--pkey", "0x0003").want(3, "is not in partition 0x8003", "run this on a full member")
	r.look("--partitions", writePartitions(t, conf)).want(1, "1 partition that this port is not in", "0x8003 (such as n2)")

	limited := call(t, "fabric", "--ibsim", "n3", "--pkey", "0x8003", "--rate", "100")
	limited.want(1, "2 of 2 visible ports", "run this on a full member, such as n2", "it is not known whether a port would be locked out")
	if strings.Contains(limited.stdout, "safe") {
		t.Errorf("a part of the members gave a safe rate:\n%s", limited.stdout)
	}
}

// Each difference must be what a subnet manager does change when it starts with the file.
func TestFabricForetellsAFailover(t *testing.T) {
	r := newRack(t, lab.Spec{Partitions: "Default=0x7fff,ipoib : ALL=full;\na=1,ipoib : 0x1001=full, 0x2001=full;\n" +
		"b=2 : ALL=full;\nc=3 : ALL=full;\nd=4,ipoib : ALL=full;"}, "4xEDR", "4xQDR", "4xEDR")
	lab.Output(t, r.Agent("n1", "run", "--once", "--config", writeConfig(t, "[[group]]\npkey = 0x8002")))
	standby := "Default=0x7fff,ipoib,rate=16,mtu=3,Q_Key=0x1234 : ALL=full;\na=1,ipoib : 0x1001=full, 0x3001=full, 0xdead=full;\n" +
		"b=2 : ALL=full;\nc=3,ipoib : ALL=full, 0x1001=limited;\ne=5 : ALL=full;"
	file := writePartitions(t, standby)
	wantDifferences := func(want ...string) {
		t.Helper()
		var got []string
		for _, d := range r.look("--partitions", file, "--json").fabricJSON().Differences {
			got = append(got, d.PKey+" "+d.Kind)
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	wantDifferences("0x8005 partition_missing", "0xffff rate", "0xffff mtu", "0xffff qkey", "0xffff locked_out",
		"0x8001 guid_absent", "0x8001 member_missing", "0x8001 member_not_in_file", "0x8002 group_not_in_file",
		"0x8003 group_missing", "0x8003 membership", "0x8004 partition_not_in_file")
	r.look("--partitions", file).want(1, "rate is 10 Gb/s, but the file says 100 Gb/s", "would lock out 1 port: n2",
		"0x000000000000dead", "would take 1 port out of the partition: n2")

	r.SetPartitions(standby)
	r.RestartSM()
	r.joinAll(sa.DefaultPKey)
	wantDifferences("0x8001 guid_absent")
	r.wantHostList(2, "n2\n", "--pkey", "0xffff")
}

// The steps of "Raise a partition's rate and MTU" in the manual, and the way back.
func TestFabricGuidesARaiseOfRateAndMTU(t *testing.T) {
	const before = "Default=0x7fff,ipoib,mtu=3 : ALL=full;"
	r := newRack(t, lab.Spec{Partitions: before}, "4xEDR", "4xHDR")
	r.joinAll(sa.DefaultPKey)
	r.look("--rate", "100", "--mtu", "4096").want(2, "4 ports would be locked out")
	r.look("--rate", "100", "--mtu", "2048").want(0, "no port would be locked out")

	file := writePartitions(t, before)
	applyPlan(t, file, "--pkey 0xffff --rate 100 --mtu 2048 --diff")
	r.look("--partitions", file).want(1, "2 differences")

	for _, step := range []struct{ conf, group string }{{lab.ReadFile(t, file), "100 Gb/s, MTU 2048"}, {before, "10 Gb/s, MTU 1024"}} {
		r.SetPartitions(step.conf)
		r.RestartSM()
		r.joinAll(sa.DefaultPKey)
		r.look("--partitions", writePartitions(t, step.conf)).want(0, "4 of 4 ports in the group group "+step.group, "No difference")
	}
}

func applyPlan(t *testing.T, file, flags string) {
	t.Helper()
	patch := exec.Command("patch", file)
	patch.Stdin = strings.NewReader(call(t, append([]string{"plan", "--partitions", file}, strings.Fields(flags)...)...).want(0).stdout)
	lab.Output(t, patch)
}

func TestFabricHintsLetEveryPortIn(t *testing.T) {
	conf := "Default=0x7fff,ipoib,rate=7,mtu=5 : ALL=full;"
	r, file := newRack(t, lab.Spec{Partitions: conf}, "4xEDR", "1xSDR", "4xDDR"), writePartitions(t, conf)
	hints := regexp.MustCompile("`ipoib-agent plan --partitions /etc/opensm/partitions.conf (.*?)`")
	for _, hint := range hints.FindAllStringSubmatch(r.look().want(2, "5 ports cannot join").stdout, -1) {
		applyPlan(t, file, hint[1])
	}
	r.SetPartitions(lab.ReadFile(t, file))
	r.RestartSM()
	r.joinAll(sa.DefaultPKey)
	r.look().want(0, "5 of 5 ports in the group group 2.5 Gb/s, MTU 2048")
}

// The manual states this cost.
func TestFabricMakesOpenSMLogOnlyThePortsOutsideAPartition(t *testing.T) {
	r := newRack(t, lab.Spec{Partitions: "Default=0x7fff,ipoib : ALL=full;\na=1,ipoib : 0x1001=full, 0x2001=full;"}, "4xEDR", "4xEDR", "4xEDR")
	before := len(r.SM.Log())
	r.look("--pkey", "0xffff").want(1)
	r.look("--pkey", "0x8001").want(1)
	const outside = 5 // n3, the two SMs and the two switches
	if log := r.SM.Log()[before:]; strings.Count(log, " ERR ") != outside || strings.Count(log, "ERR 1F1A") != outside {
		t.Errorf("OpenSM logged:\n%s", log)
	}
}

func TestFabricWarnsBeforeMulticastLIDsRunOutAndItsRemedyWorks(t *testing.T) {
	for options, check := range map[string]func(result){
		"": func(r result) {
			r.want(1, "running out", "850 IPv6 solicited-node", "851 of the switches' 1,024", "`consolidate_ipv6_snm_req TRUE`")
		},
		"consolidate_ipv6_snm_req TRUE": func(r result) { r.want(0, "851 groups", "on 2 of the switches' 1,024") },
	} {
		r := newRack(t, lab.Spec{Options: options}, "4xEDR")
		r.joinAll(sa.DefaultPKey)
		c := r.Dial("n1")
		for i := range sa.GUID(850) {
			record := c.JoinRecord(c.Port.GID.GUID(), sa.DefaultPKey)
			record.MGID, record.QKey = sa.NewGID(0xff12601bffff0000, 0x1ff000000+i), 0x0b1b
			if _, err := c.Set(t.Context(), c.Call, record, lab.JoinMask|sa.MaskQKey|sa.MaskTClass|sa.MaskSL|sa.MaskFlowLabel); err != nil {
				t.Fatal(err)
			}
		}
		c.Close()
		check(r.look())
	}
}

func TestFabricKeepsDescriptionsFromTheShellAndTheTerminal(t *testing.T) {
	spec := lab.Spec{}
	for i, description := range []string{"$(id) x", "a;b", "-w", "ALL x", "x\x1b[2J y", "n[1-9]", "localhost HCA-1", "MT4123 ConnectX6", "ok7 mlx5_0"} {
		spec.Hosts = append(spec.Hosts, lab.Host{Name: fmt.Sprint("odd", i), Link: "1xSDR", Description: description})
	}
	r := newRack(t, spec, "4xEDR")
	r.joinAll(sa.DefaultPKey)
	r.wantHostList(2, "ok7\n")
	r.look("--hostlist").want(2, "8 ports that are out have no host name")
	if out := r.look().want(2, `x\x1b[2J y port 1`).stdout; strings.Contains(out, "\x1b") {
		t.Errorf("an escape got through: %q", out)
	}
}

func TestFabricShowsProgressOnATerminalAndEndsOnCtrlC(t *testing.T) {
	r := newRack(t, lab.Spec{}, "4xEDR")
	r.SM.Signal(syscall.SIGSTOP)
	r.look("--config", writeConfig(t, "[sa]\ntimeout = '50ms'")).want(3, "UNKNOWN", "nothing is known, because the SA did not answer")

	screen, terminal := openTerminal(t)
	var stdout bytes.Buffer
	cmd := r.Agent("n1", "fabric", "--config", writeConfig(t, "[sa]\ntimeout = '30s'\nretries = 5"))
	cmd.Stdout, cmd.Stderr, cmd.Env = &stdout, terminal, append(cmd.Env, "TERM=xterm")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	terminal.Close()
	first := make([]byte, len("\r\x1b[Kwaiting"))
	_, _ = io.ReadFull(screen, first) // what came is checked below
	_ = cmd.Process.Signal(os.Interrupt)
	rest, _ := io.ReadAll(screen) // a terminal ends with an error
	_ = cmd.Wait()
	if string(first) != "\r\x1b[Kwaiting" || !bytes.HasSuffix(rest, []byte("\r\x1b[Kipoib-agent: interrupted\r\n")) ||
		stdout.Len() > 0 || cmd.ProcessState.ExitCode() != 3 {
		t.Errorf("%v, with %q on the terminal and %q", cmd.ProcessState, append(first, rest...), &stdout)
	}
}

// openTerminal returns the two sides of a new pseudo-terminal.
func openTerminal(t *testing.T) (screen, terminal *os.File) {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { screen.Close() })
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	if err == nil {
		err = unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0)
	}
	if err == nil {
		terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	}
	if err != nil {
		t.Fatal(err)
	}
	return screen, terminal
}

func TestFabricRefusesBadUsage(t *testing.T) {
	for want, args := range map[string][]string{
		"is not a P_Key":                {"--pkey", "8001"},
		"--pkey is empty":               {"--pkey", ""},
		"is not a glob":                 {"--node", "n["},
		"mixes a glob with a host list": {"--node", "n*[10-12]"},
		"a group of 4096 bytes":         {"--mtu", "4092"},
		"--rate:":                       {"--rate", "7"},
		"numbered from 1":               {"--port", "0"},
		"--device is empty":             {"--device", ""},
		"no such file":                  {"--partitions", "/no/such/file"},
		"--json, not both":              {"--json", "--hostlist"},
		"hint: if `lspci` shows":        {},
	} {
		if r := call(t, append([]string{"fabric", "--root", t.TempDir()}, args...)...).want(3, want); r.stdout != "" {
			t.Errorf("%q printed a result: %s", args, r.stdout)
		}
	}
}
