package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

// BenchmarkExpect runs the built command against a real OpenSM, on hosts of eight rails in
// 100 partitions. One host has two crossed rails. Each figure is the median of five runs,
// but that of the run without the key is from one.
func BenchmarkExpect(b *testing.B) {
	const tenth, whole = 125, 1250
	cpu := map[int]float64{}
	for _, hosts := range []int{tenth, whole} {
		b.Run(fmt.Sprint(hosts), func(b *testing.B) {
			f, file := railsFabric(b, hosts)
			lab.Binary(b)
			key := writeConfig(b, lab.KeyConfig(b, 1))
			figures := runFigures{}
			const crossed = "gpu007 mlx5_2 ("
			for b.Loop() {
				for range 5 {
					figures.add(b, f, "key", f.Agent("sm", "fabric", "--config", key, "--expect", file), crossed)
					figures.add(b, f, "learn", f.Agent("sm", "fabric", "--config", key, "--learn"), crossed)
					figures.add(b, f, "ibnetdiscover", f.Command("standby", "ibnetdiscover"), "gpu007 mlx5_2")
				}
				figures.add(b, f, "plain", f.Agent("sm", "fabric", "--expect", file), crossed)
			}
			for name := range figures {
				if median := figures.median(name); median > 0 {
					b.ReportMetric(median, name)
				}
			}
			b.ReportMetric(0, "ns/op")

			cpu[hosts] = figures.median("key:s-CPU")
			if hosts == whole && figures.median("key:s") > figures.median("ibnetdiscover:s")/2 {
				b.Errorf("with the key, it took more than half of ibnetdiscover's time: %v", figures)
			}
			if figures.median("key:MB") > 100 {
				b.Errorf("with the key, it took more than 100 MB: %v", figures)
			}
			const noise = 1.2
			if hosts == whole && cpu[tenth] > 0 && cpu[whole] > noise*whole/tenth*cpu[tenth] {
				b.Errorf("the CPU time grows faster than the fabric: %v", cpu)
			}
		})
	}
}

// railsFabric returns a fabric and the path of its expect file. Beside the default partition
// there is one for storage, in which the hosts are limited members, and 98 that divide the
// hosts among them.
func railsFabric(b *testing.B, hosts int) (*lab.Fabric, string) {
	const storage, jobs = sa.PKey(0x8010), 98
	shape := lab.Rails{Hosts: hosts, Rails: 8, Spines: 4, Servers: []string{"oss1", "oss2"}}
	c := shape.Build()
	lab.Cross(c.Adapter("gpu007", 2), c.Adapter("gpu007", 5))
	servers := c.AdaptersOf("sm", "oss1", "oss2")
	var clients []*lab.Adapter
	for n := range hosts {
		clients = append(clients, c.Adapter(lab.GPU(n+1), 0))
	}

	var rules, file strings.Builder
	fmt.Fprintf(&rules, "Default=0x7fff,ipoib : ALL=full;\nstorage=%v,ipoib : %s,\n%s;\n",
		storage.Base(), lab.Members(servers, "full"), lab.Members(clients, "limited"))
	fmt.Fprintf(&file, railsFile, len(c.Trunks), hosts)
	for job := range jobs {
		first, last := job*hosts/jobs+1, (job+1)*hosts/jobs
		var members []*lab.Adapter
		for n := first; n <= last; n++ {
			members = append(members, c.AdaptersOf(lab.GPU(n))...)
		}
		pkey := sa.PKey(0x100 + job)
		fmt.Fprintf(&rules, "job%d=%v,indx0 : %s;\n", job, pkey, lab.Members(members, "full"))
		fmt.Fprintf(&file, "[[partition]]\npkey = %v\nfull = 'gpu[%03d-%03d]'\nslot0 = true\nipoib = 'none'\n", pkey, first, last)
	}
	path := filepath.Join(b.TempDir(), "expect.toml")
	lab.WriteFile(b, path, file.String())

	f := lab.Start(b, lab.Spec{Net: c.Net(), Partitions: rules.String()})
	joiners := slices.Concat(servers, clients)
	f.Join(storage, joiners...)
	f.Join(sa.DefaultPKey, append(joiners, c.Adapter("standby", 0))...)
	return f, path
}

const railsFile = `switch_links = %d
subnet_managers = 1

[[hosts]]
names = "gpu[001-%[2]d]"
ports = 8
min_port_rate = "HDR"
rails = true

[[partition]]
pkey = 0xffff
full = "*"
ipoib = "hosts"

[[partition]]
pkey = 0x8010
full = "sm,oss[1-2]"
limited = "gpu[001-%[2]d]:mlx5_0"
ipoib = "ports"
`

// runFigures has the measurements of some runs, by "name:unit".
type runFigures map[string][]float64

func (r runFigures) median(name string) float64 {
	return slices.Sorted(slices.Values(r[name]))[len(r[name])/2]
}

// add runs a command that must print some words and report nothing critical. The peak memory is
// read while it runs, because a child's rusage includes its parent's peak.
func (r runFigures) add(b *testing.B, f *lab.Fabric, name string, cmd *exec.Cmd, words string) {
	var out strings.Builder
	cmd.Stdout = &out
	smCPU, logged := cpuSeconds(f.SM.PID()), len(f.SM.Log())
	began := time.Now()
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	peak := 0.0
	for running := true; running; {
		select {
		case <-time.After(5 * time.Millisecond):
			peak = max(peak, peakMB(cmd.Process.Pid))
		case <-ended:
			running = false
		}
	}
	for unit, value := range map[string]float64{
		"s":         time.Since(began).Seconds(),
		"s-CPU":     (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds(),
		"MB":        peak,
		"s-SM-CPU":  cpuSeconds(f.SM.PID()) - smCPU,
		"kB-SM-log": float64(len(f.SM.Log())-logged) / 1e3,
	} {
		r[name+":"+unit] = append(r[name+":"+unit], value)
	}
	code := cmd.ProcessState.ExitCode()
	if !strings.Contains(strings.Join(strings.Fields(out.String()), " "), words) || code == 2 || name == "key" && code != 1 {
		b.Fatalf("%s gave exit code %d and\n%.2000s", name, code, &out)
	}
}
