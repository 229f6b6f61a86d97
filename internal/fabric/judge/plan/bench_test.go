package plan

import (
	"fmt"
	"io"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/read/saved"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// BenchmarkPlan times all of a run, from the two texts to the JSON, with 100
// partitions. Its B/op counts every allocation, and so bounds the heap.
func BenchmarkPlan(b *testing.B) {
	for _, hosts := range []int{10_000, 100_000} {
		random := rand.New(rand.NewPCG(1, 1))
		links := make([]string, hosts)
		for i := range links {
			links[i] = "4xHDR"
			if random.IntN(100) == 0 {
				links[i] = pick(random, "1xHDR", "2xHDR", "4xEDR")
			}
		}
		topo := fatTree("4xNDR", links...)

		// Each tenant lists a tenth of the hosts, of which 1 in 100 is too slow.
		var tenants, everyone strings.Builder
		for i := range 100 {
			fmt.Fprintf(&tenants, "tenant%d=%#x, ipoib, rate=17 :\n", i, i+1)
			for range hosts / 10 {
				fmt.Fprintf(&tenants, "\t%#x=full,\n", hostGUID(random.IntN(hosts)))
			}
			tenants.WriteString("\tALL_SWITCHES;\n")
			fmt.Fprintf(&everyone, "tenant%d=%#x, ipoib, rate=21 : ALL=full;\n", i, i+1)
		}
		run := func(conf string) func(*testing.B) {
			return func(b *testing.B) {
				b.ReportAllocs()
				b.SetBytes(int64(len(topo) + len(conf)))
				for b.Loop() {
					if err := mustPlan(b, topo, conf, Options{}).WriteJSON(io.Discard); err != nil {
						b.Fatal(err)
					}
				}
			}
		}
		b.Run(fmt.Sprintf("hosts=%d/tenants", hosts), run(tenants.String()))
		if 100*hosts <= limitJSONPorts {
			b.Run(fmt.Sprintf("hosts=%d/all-locked-out", hosts), run(everyone.String()))
		}
	}
}

// BenchmarkAdd adds new ports to a large partition, from the file's text to the
// diff. SELF and indx0 each make an edit look at every member.
func BenchmarkAdd(b *testing.B) {
	for _, size := range []struct{ members, added int }{{50_000, 800}, {500_000, 8_000}} {
		for _, flags := range []string{"ipoib", "indx0"} {
			var conf strings.Builder
			fmt.Fprintf(&conf, "big=1,%s :\n", flags)
			for i := range size.members {
				fmt.Fprintf(&conf, "\t%#x=full,\n", hostGUID(i))
			}
			conf.WriteString("\tSELF;\n")
			opts := changing(partitions.Change{})
			for i := range size.added {
				opts.Add = append(opts.Add, member(hostGUID(size.members+i), partitions.Full))
			}
			b.Run(fmt.Sprintf("members=%d/added=%d/%s", size.members, size.added, flags), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					if _, err := mustPlan(b, oneSlowHost, conf.String(), opts).Diff(io.Discard); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}

// manyTenants returns the three files of a cloud whose hosts have eight ports. The expect file
// closes an open Default, makes a storage partition, and moves every host to the next tenant.
func manyTenants(hosts, tenants int) (topology, conf, expect string) {
	const rails = 8
	topology = star(slices.Repeat([]string{"4xHDR"}, hosts*rails+1)...)
	topology = regexp.MustCompile(`"node\d+"`).ReplaceAllStringFunc(topology, func(name string) string {
		n, _ := strconv.Atoi(strings.Trim(name, `"node`))
		if n == hosts*rails {
			return `"oss1 mlx5_0"`
		}
		return fmt.Sprintf(`"gpu%d mlx5_%d"`, n/rails, n%rails)
	})

	var rules, entries strings.Builder
	rules.WriteString("Default=0x7fff,ipoib : ALL=full;\n")
	entries.WriteString(`shared = "oss1"` + "\n" + entry(sa.DefaultPKey, `full = "oss1"`))
	entries.WriteString(entry(0xf000, fmt.Sprintf(`full = "oss1";limited = "gpu[0-%d]:mlx5_0"`, hosts-1)))
	for n := range tenants {
		first, end := n*hosts/tenants, (n+1)*hosts/tenants
		fmt.Fprintf(&rules, "t%d=%#x,ipoib,indx0 :\n", n, n+1)
		for port := first * rails; port < end*rails; port++ {
			fmt.Fprintf(&rules, "\t%#x=full,  # gpu%d\n", hostGUID(port), port/rails)
		}
		rules.WriteString("\tNONE;\n")
		next := (n + 1) % tenants
		lines := fmt.Sprintf(`tenant = "t%d";full = "gpu[%d-%d]";slot0 = true`, next, first, end-1)
		entries.WriteString(entry(sa.PKey(0x8001+next), lines))
	}
	return topology, rules.String(), entries.String()
}

// planExpect does all of a run of plan --expect, with a node name map that has every node.
func planExpect(tb testing.TB, topology, conf, expect string) *Plan {
	must := func(err error) {
		if err != nil {
			tb.Fatal(err)
		}
	}
	snapshot, _, err := saved.Read("topology", strings.NewReader(topology))
	must(err)
	names := map[sa.GUID]string{}
	for _, port := range snapshot.Ports {
		names[port.NodeGUID] = port.Node
	}
	rules, err := partitions.Parse("partitions.conf", strings.NewReader(conf))
	must(err)
	file, err := expectfile.Parse("expect.toml", strings.NewReader(expect))
	must(err)
	p, err := New(NewTopology(subnet.NewModel(snapshot.WithNames(names)), nil), rules, Options{Expect: file, MeetExpect: true})
	must(err)
	return p
}

// BenchmarkExpect times plan --expect --diff from the three texts on, for an edit that changes every port.
func BenchmarkExpect(b *testing.B) {
	for _, size := range []struct{ hosts, tenants int }{{125, 50}, {1250, 500}} {
		topology, conf, expect := manyTenants(size.hosts, size.tenants)
		b.Run(fmt.Sprintf("ports=%d/tenants=%d", 8*size.hosts, size.tenants), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if diff, err := planExpect(b, topology, conf, expect).Diff(io.Discard); err != nil || diff == "" {
					b.Fatalf("no diff: %v", err)
				}
			}
		})
	}
}
