package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

// BenchmarkWatcherOfRails runs a watcher with an expect file on 1,250 hosts of eight rails,
// in 100 partitions. Reloads start the audits, and each audit counts as one minute.
func BenchmarkWatcherOfRails(b *testing.B) {
	const hosts, tenants, audits = 1250, 98, 10
	cluster := lab.Rails{Hosts: hosts, Rails: 8, Servers: []string{"mgmt1", "oss1"}}.Build()
	var gpus []string
	var firstRails []*lab.Adapter
	for n := range hosts {
		gpus = append(gpus, lab.GPU(n+1))
		firstRails = append(firstRails, cluster.Adapter(gpus[n], 0))
	}
	servers := cluster.AdaptersOf("mgmt1", "oss1")
	conf := fmt.Sprintf("Default=0x7fff,ipoib : ALL=limited, SELF=full, %[1]s;\nstorage=0x10,ipoib : %[1]s,\n%s;\n",
		lab.Members(servers, "full"), lab.Members(firstRails, "limited"))
	file := fmt.Sprintf("shared = 'mgmt1,oss1'\n[[hosts]]\nnames = '%[1]s'\nports = 8\nmin_port_rate = 'HDR'\nrails = true\n"+
		"[[partition]]\npkey = 0x8010\nfull = 'mgmt1,oss1'\nlimited = '%[1]s:mlx5_0'\nipoib = 'hosts'\n", "gpu[001-1250]")
	for n := range tenants {
		own := gpus[n*hosts/tenants : (n+1)*hosts/tenants]
		conf += fmt.Sprintf("t%d=%#x : %s;\n", n, 0x100+n, lab.Members(cluster.AdaptersOf(own...), "full"))
		file += fmt.Sprintf("[[partition]]\npkey = %#x\nfull = %q\ntenant = 't%d'\nipoib = 'none'\n", 0x8100+n, strings.Join(own, ","), n)
	}
	f := lab.Start(b, lab.Spec{Net: cluster.Net(), Partitions: conf})
	for _, pkey := range []sa.PKey{sa.DefaultPKey, 0x8010} {
		f.Join(pkey, append(firstRails[1:], servers...)...) // gpu001 is the one fault
	}
	path := filepath.Join(b.TempDir(), "expect.toml")
	lab.WriteFile(b, path, file)

	for name, settings := range map[string]string{"plain": "", "key": lab.KeyConfig(b, 1)} {
		b.Run(name, func(b *testing.B) {
			watcher := watcherAt(lab.FreeAddress(b))
			config := writeConfig(b, fmt.Sprintf("status_socket = ''\nmetrics.listen = %q\n%s\n[fabric]\nwatchers = ['mgmt1-0']\nexpect_file = %q",
				watcher, settings, path))
			cmd := f.Agent("mgmt1-0", "run", "--config", config, "--state-dir", b.TempDir())
			cmd.Env = append(cmd.Env, "GOMAXPROCS=1", "GOGC=50")
			d := lab.Spawn(b, cmd)
			watcher.await(b, `unmet{code="not_joined",pkey="0x8010"} 1`)

			// Scrapes would count as the watcher's own work, so a marker in the file shows the end of each audit.
			smCPU, ownCPU, logged := cpuSeconds(f.SM.PID()), cpuSeconds(d.PID()), len(f.SM.Log())
			for b.Loop() {
				for n := range audits {
					said := strings.Count(d.Log(), "met=switches_missing")
					lab.WriteFile(b, path, fmt.Sprintf("switches = %d\n%s", []int{40_000, 1}[n%2], file))
					d.Signal(syscall.SIGHUP)
					lab.Eventually(b, "an audit", func() bool { return strings.Count(d.Log(), "met=switches_missing") > said })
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
