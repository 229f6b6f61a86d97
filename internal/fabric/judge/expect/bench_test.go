package expect

import (
	"fmt"
	"strings"
	"testing"

	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

// BenchmarkJudge shows that no kind of fault makes the judge's time grow faster than the fabric.
func BenchmarkJudge(b *testing.B) {
	for _, state := range []struct {
		name  string
		spoil func(n int, a *lab.Adapter)
	}{
		{"healthy", func(int, *lab.Adapter) {}},
		{"every-host-lacks-a-port", func(n int, a *lab.Adapter) {
			if n%8 == n/8%8 {
				a.Link = ""
			}
		}},
		{"half-have-no-name", func(n int, a *lab.Adapter) {
			if n/8%2 == 0 {
				a.Description = factory
			}
		}},
		{"all-are-slow", func(_ int, a *lab.Adapter) { a.Link = "4xEDR" }},
	} {
		for _, hosts := range []int{500, 5000} {
			b.Run(fmt.Sprint(state.name, "/", hosts), func(b *testing.B) {
				c, file := largeCluster(b, hosts)
				earlier := subnet.NewModel(snapshotOf(c.Cluster, c.tables))
				for n, a := range c.Adapters[2:] {
					state.spoil(n, a)
				}
				s := snapshotOf(c.Cluster, c.tables)
				for b.Loop() {
					m := subnet.NewModel(s)
					Judge(m, Question{File: file})
					Judge(m, Question{File: file, Earlier: earlier})
				}
			})
		}
	}
}

// largeCluster has hosts of eight rails, which are divided among 100 partitions.
func largeCluster(b *testing.B, hosts int) (cluster, *expectfile.File) {
	c := cluster{lab.Rails{Hosts: hosts, Rails: 8}.Build(), map[*lab.Adapter]subnet.PKeyTable{}}
	content := fmt.Sprintf("[[hosts]]\nnames = 'gpu[001-%d]'\nports = 8\nmin_port_rate = 200\nrails = true\n", hosts)
	content += "[[partition]]\npkey = 0xffff\nfull = '*'\nipoib = 'none'\n"
	for n := range 100 {
		first, last := n*hosts/100+1, (n+1)*hosts/100
		pkey := sa.PKey(0x8100 + n)
		for host := first; host <= last; host++ {
			c.give(pkey, c.AdaptersOf(lab.GPU(host))...)
		}
		content += fmt.Sprintf("[[partition]]\npkey = %v\nfull = 'gpu[%03d-%03d]'\nipoib = 'none'\nslot0 = true\n", pkey, first, last)
	}
	file, err := expectfile.Parse("expect.toml", strings.NewReader(content))
	if err != nil {
		b.Fatal(err)
	}
	return c, file
}
