package plan

import (
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"ipoib-agent/internal/fabric/conf/partitions"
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
