package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

// BenchmarkFabric runs the built command against a real OpenSM, on a fabric where
// one host in a hundred is too slow, and all others have joined four groups. Each
// figure is the median of three runs.
func BenchmarkFabric(b *testing.B) {
	for _, shape := range []struct{ hosts, perLeaf int }{{1000, 32}, {10000, 32}, {10000, 200}} {
		hosts := shape.hosts
		b.Run(fmt.Sprintf("%d-by-%d", hosts, shape.perLeaf), func(b *testing.B) {
			f := largeFabric(b, hosts, shape.perLeaf)
			lab.Binary(b)
			key, saved := writeConfig(b, lab.KeyConfig(b, 1)), filepath.Join(b.TempDir(), "saved")
			figures := map[string][]float64{}
			measure := func(name string, run func() (mb float64)) {
				began, cpu, logged := time.Now(), cpuSeconds(f.SM.PID()), len(f.SM.Log())
				mb := run()
				for unit, value := range map[string]float64{
					"s": time.Since(began).Seconds(), "MB": mb, "s-SM-CPU": cpuSeconds(f.SM.PID()) - cpu, "kB-SM-log": float64(len(f.SM.Log())-logged) / 1e3,
				} {
					figures[name+":"+unit] = append(figures[name+":"+unit], value)
				}
			}
			fabric := func(name string, flags ...string) {
				measure(name, func() float64 { return runFabric(b, f, hosts, flags...) })
			}
			for b.Loop() {
				for range 3 {
					fabric("one-partition", "--pkey", "0xffff")
					fabric("all")
					fabric("key", "--config", key)
					fabric("key+save", "--config", key, "--save", saved)
					fabric("load", "--load", saved)
					measure("ibnetdiscover", func() float64 { f.Run("n0", "ibnetdiscover"); return 0 })
				}
			}
			median := func(name string) float64 { return slices.Sorted(slices.Values(figures[name]))[len(figures[name])/2] }
			for name := range figures {
				if median(name) > 0 {
					b.ReportMetric(median(name), name)
				}
			}
			b.ReportMetric(0, "ns/op")
			for what, met := range map[string]bool{
				"one partition in 5 s":                      median("one-partition:s") < 5,
				"with the key, 0.4 of ibnetdiscover's time": hosts < 10000 || median("key:s") <= 0.4*median("ibnetdiscover:s"),
				"saving in 0.5 s":                           median("key+save:s")-median("key:s") < 0.5,
				"loading in 0.5 s":                          median("load:s") < 0.5,
				"100 MB":                                    max(median("all:MB"), median("key+save:MB"), median("load:MB")) < 100,
			} {
				if !met {
					b.Errorf("missed the target: %s, with %v", what, figures)
				}
			}
		})
	}
}

// BenchmarkWatcher runs the daemon as its unit does, with the default [fabric]
// settings. A reload starts an audit, so there is no need to wait a minute for each.
func BenchmarkWatcher(b *testing.B) {
	const hosts, audits = 10000, 10
	f := largeFabric(b, hosts, 32)
	for name, settings := range map[string]string{"plain": "", "key": lab.KeyConfig(b, 1)} {
		b.Run(name, func(b *testing.B) {
			watcher := watcherAt(lab.FreeAddress(b))
			config := writeConfig(b, fmt.Sprintf("status_socket = ''\nmetrics.listen = %q\n%s\n[fabric]\nwatchers = ['n0']\nexpect_hosts = 'n[0-%d]'", watcher, settings, hosts-1))
			cmd := f.Agent("n0", "run", "--config", config, "--state-dir", b.TempDir())
			cmd.Env = append(cmd.Env, "GOMAXPROCS=1", "GOGC=50")
			d := lab.Spawn(b, cmd)
			watcher.await(b, fmt.Sprint("hosts_missing ", hosts/100))
			smCPU, ownCPU, logged := cpuSeconds(f.SM.PID()), cpuSeconds(d.PID()), len(f.SM.Log())
			for b.Loop() {
				for range audits {
					watcher.awaitAudit(b, func() { d.Signal(syscall.SIGHUP) })
				}
			}
			percent := 100 / (time.Minute.Seconds() * audits * float64(b.N))
			share, mb := (cpuSeconds(f.SM.PID())-smCPU)*percent, peakMB(d.PID())
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(share, "%-of-SM-core")
			b.ReportMetric((cpuSeconds(d.PID())-ownCPU)*percent, "%-of-own-core")
			b.ReportMetric(mb, "MB")
			if grown := f.SM.Log()[logged:]; share > 2 || mb > 100 || grown != "" {
				b.Errorf("missed a target: %.1f%% of the SM's core, %.0f MB, and in its log %.200q", share, mb, grown)
			}
		})
	}
}

// largeFabric has the hosts n0, n1 and so on, all in four partitions.
func largeFabric(b *testing.B, n, perLeaf int) *lab.Fabric {
	hosts := make([]lab.Host, n)
	for i := range hosts {
		hosts[i] = lab.Host{Name: fmt.Sprint("n", i), Link: "4xEDR", GUID: sa.GUID(i+1) << 32}
		if i%100 == 99 {
			hosts[i].Link = "1xQDR"
		}
	}
	pkeys, conf := []sa.PKey{sa.DefaultPKey, 0x8001, 0x8002, 0x8003}, ""
	for _, pkey := range pkeys {
		conf += fmt.Sprintf("p%x=%v,ipoib,rate=7 : ALL=full;\n", uint16(pkey), pkey.Base())
	}
	f := lab.Start(b, lab.Spec{Hosts: hosts, PortsPerLeaf: perLeaf, Partitions: conf})
	c := f.Dial("sm")
	defer c.Close()
	c.Call.Timeout = time.Minute // a join makes the SM route the group again
	for _, pkey := range pkeys {
		var joins sync.WaitGroup
		for _, h := range hosts {
			joins.Go(func() {
				_, _ = c.Set(b.Context(), c.Call, c.JoinRecord(h.GUID+1, pkey), lab.JoinMask) // runFabric counts them
			})
		}
		joins.Wait()
	}
	return f
}

// runFabric checks the command's answer, and returns its peak memory in MB. That
// is read while it runs, because a child's rusage includes its parent's peak.
func runFabric(b *testing.B, f *lab.Fabric, hosts int, flags ...string) (peak float64) {
	var out strings.Builder
	cmd := f.Agent("n0", append([]string{"fabric"}, flags...)...)
	cmd.Stdout = &out
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case <-time.After(5 * time.Millisecond):
			peak = max(peak, peakMB(cmd.Process.Pid))
		case <-ended:
			if want := fmt.Sprintf("CRITICAL: %d ports cannot join; 2 ports have not joined\n", hosts/100); !strings.HasPrefix(out.String(), want) {
				b.Fatal(out.String())
			}
			return peak
		}
	}
}

func peakMB(pid int) float64 {
	return procNumber(fmt.Sprintf("/proc/%d/status", pid), "VmHWM:") * 1024 / 1e6
}

func cpuSeconds(pid int) (total float64) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid)) // it fails only on a bad pattern
	for _, file := range threads {
		total += procNumber(file, "") / 1e9
	}
	return total
}

// procNumber returns the number after a label in a file, or 0 if the process has ended.
func procNumber(file, label string) (n float64) {
	content, _ := os.ReadFile(file)
	_, rest, _ := strings.Cut(string(content), label)
	_, _ = fmt.Sscan(rest, &n)
	return n
}
