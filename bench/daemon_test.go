package bench

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"ipoib-agent/internal/test/debian"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/internal/test/sysfs"
	"ipoib-agent/sa"
)

// An exporter is the agent or node_exporter, running.
type exporter struct {
	*lab.Process
	b   *testing.B
	url string
}

func startExporter(b *testing.B, cmd *exec.Cmd, address, ready string) exporter {
	e := exporter{lab.Spawn(b, cmd), b, "http://" + address + "/metrics"}
	lab.Eventually(b, ready, func() bool {
		body, _ := e.tryScrape()
		return strings.Contains(body, ready)
	})
	return e
}

var environmentLine = regexp.MustCompile(`(?m)^Environment=(.*)$`)

// asInTheUnit gives a command the unit's settings for Go's runtime.
func asInTheUnit(b *testing.B, cmd *exec.Cmd) *exec.Cmd {
	cmd.Env = cmd.Environ()
	for _, line := range environmentLine.FindAllStringSubmatch(lab.ReadFile(b, "../deploy/ipoib-agent.service"), -1) {
		cmd.Env = append(cmd.Env, strings.Fields(line[1])...)
	}
	return cmd
}

// daemon gives `run` a configuration of its own, and returns its HTTP address.
func daemon(b *testing.B, cmd *exec.Cmd) (_ *exec.Cmd, address string) {
	dir, address := lab.ShortTempDir(b), lab.FreeAddress(b)
	lab.WriteFile(b, dir+"/config.toml", fmt.Sprintf("status_socket = '%s/status.sock'\nmetrics.listen = %q", dir, address))
	cmd.Args = append(cmd.Args, "--config", dir+"/config.toml")
	return asInTheUnit(b, cmd), address
}

func startAgent(b *testing.B, cmd *exec.Cmd, ready string) exporter {
	cmd, address := daemon(b, cmd)
	return startExporter(b, cmd, address, ready)
}

// startMember runs the agent as a member in good standing, which takes an SA.
func startMember(b *testing.B) exporter {
	f, _ := fabricOf(b, 1)
	return startAgent(b, f.Agent("a", "run"), `ipoib_agent_group_member{device="ibsim0",pkey="0xffff",port="1"} 1`)
}

func startNodeExporter(b *testing.B, tree *sysfs.Tree) exporter {
	address := lab.FreeAddress(b)
	return startExporter(b, debian.Unpack(b, "prometheus-node-exporter").Command("prometheus-node-exporter",
		"--web.listen-address", address, "--path.sysfs", tree.Root+"/sys",
		"--collector.disable-defaults", "--collector.infiniband"), address, "node_infiniband_port_data_received_bytes_total")
}

// hostOf has so many adapters, with the files that node_exporter reads too.
func hostOf(b *testing.B, adapters int) *sysfs.Tree {
	tree := sysfs.New(b)
	for n := range adapters {
		name := fmt.Sprint("mlx5_", n)
		port := tree.Adapter(name).Port("100 Gb/sec (4X EDR)")
		port.Interface(fmt.Sprint("ib", n), sa.DefaultPKey)
		for _, file := range []string{"board_id", "fw_ver", "hca_type"} {
			tree.Write("sys/class/infiniband/"+name+"/"+file, "1")
		}
		for counter := range strings.FieldsSeq(`VL15_dropped excessive_buffer_overrun_errors link_downed link_error_recovery
			local_link_integrity_errors multicast_rcv_packets multicast_xmit_packets port_rcv_constraint_errors port_rcv_data
			port_rcv_errors port_rcv_packets port_rcv_remote_physical_errors port_rcv_switch_relay_errors
			port_xmit_constraint_errors port_xmit_data port_xmit_discards port_xmit_packets port_xmit_wait symbol_error
			unicast_rcv_packets unicast_xmit_packets`) {
			port.Set("counters/"+counter, "12345")
		}
	}
	return tree
}

func (e exporter) tryScrape() (string, error) {
	response, err := http.Get(e.url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func (e exporter) scrape() {
	_, err := e.tryScrape()
	must(e.b, err)
}

// sum adds up, over the files of /proc that match, the number after a label.
func (e exporter) sum(pattern, label string) (total float64) {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/%s", e.PID(), pattern))
	for _, file := range files {
		_, rest, _ := strings.Cut(lab.ReadFile(e.b, file), label)
		n, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
		must(e.b, err)
		total += n
	}
	return total
}

func (e exporter) residentMB() float64 { return e.sum("status", "VmRSS:") * 1024 / 1e6 }
func (e exporter) cpuMS() float64      { return e.sum("task/*/schedstat", "") / 1e6 }

func (e exporter) descriptors() float64 {
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", e.PID()))
	must(e.b, err)
	return float64(len(open))
}

// installed returns a copy of the agent, as users and node_exporter have one. Linux
// maps up to 0.8 MB more of the file that the linker has just written.
func installed(b *testing.B) string {
	path := filepath.Join(b.TempDir(), "ipoib-agent")
	lab.Output(b, exec.Command("install", lab.Binary(b), path))
	return path
}

func BenchmarkThousandScrapes(b *testing.B) {
	for _, ports := range []int{1, 8} {
		b.Run(fmt.Sprint(ports), func(b *testing.B) {
			tree := hostOf(b, ports)
			agent := startAgent(b, exec.Command(installed(b), "run", "--root", tree.Root), "no_umad")
			node := startNodeExporter(b, tree)
			var ours, peer sample
			for b.Loop() {
				for range 1000 {
					ours.take(agent.scrape)
					peer.take(node.scrape)
				}
			}
			reportAtMost(b, 0.5, "ms", ours.median(time.Millisecond), peer.median(time.Millisecond))
			reportAtMost(b, 0.8, "MB", agent.residentMB(), node.residentMB())
		})
	}
}

// The figures are for one minute, but Go collects garbage only every two.
func BenchmarkIdleMinute(b *testing.B) {
	agent, node := startMember(b), startNodeExporter(b, hostOf(b, 1))
	time.Sleep(2 * time.Second) // start-up is not idleness
	agentBefore, nodeBefore := agent.cpuMS(), node.cpuMS()
	for b.Loop() {
		for range 8 {
			agent.scrape()
			node.scrape()
			time.Sleep(15 * time.Second)
		}
	}
	minutes := b.Elapsed().Minutes()
	report(b, "cpu-ms", (agent.cpuMS()-agentBefore)/minutes, (node.cpuMS()-nodeBefore)/minutes)
	b.ReportMetric(agent.residentMB(), "MB-ours")
}

func BenchmarkThousandSIGHUPs(b *testing.B) {
	agent, done := startMember(b), 0
	reload := func(times int) {
		for range times {
			done++
			agent.Signal(syscall.SIGHUP)
			lab.Eventually(b, "a reload", func() bool { return strings.Count(agent.Log(), "reloaded") == done })
		}
	}
	reload(200)
	memory, descriptors := agent.residentMB(), agent.descriptors()
	for b.Loop() {
		reload(1000)
	}
	flat(b, "MB", memory, agent.residentMB())
	flat(b, "fds", descriptors, agent.descriptors())
}

func flat(b *testing.B, unit string, before, after float64) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(before, unit+"-before")
	b.ReportMetric(after, unit+"-after")
}
