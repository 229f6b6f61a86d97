package reach

import (
	"fmt"
	"testing"

	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// BenchmarkReach asks a real OpenSM about two hosts at opposite ends of a fabric of
// 10,000, with four partitions. It covers the fabric's layers, from tables to verdict.
func BenchmarkReach(b *testing.B) {
	hosts := make([]lab.Host, 10000)
	for i := range hosts {
		hosts[i] = lab.Host{Name: fmt.Sprint("n", i), Link: "4xEDR", GUID: sa.GUID(i+1) << 32}
	}
	for rail := range 8 {
		hosts[10+rail].Description, hosts[9980+rail].Description = fmt.Sprint("gpu1 mlx5_", rail), fmt.Sprint("gpu2 mlx5_", rail)
	}
	s := site{b, lab.Start(b, lab.Spec{Hosts: hosts, Partitions: fourPartitions, Options: fmt.Sprintf("sa_key %#x", saKey)})}
	for _, pkey := range fourPKeys {
		s.join(pkey, "n1", "n9999", "n17", "n9987")
	}
	for _, c := range []struct {
		name, ends string
		view
		want mcast.Reason
	}{
		{"from an end", "n9999", view{node: "n1"}, mcast.OK},
		{"from a third host", "n1 n9999-ib", view{node: "sm"}, mcast.OK},
		{"with the key", "n1 n9999", view{node: "sm", keyed: true}, mcast.OK},
		{"by the last of eight rails", "gpu1 gpu2", view{node: "sm"}, mcast.OK},
		{"not joined", "n1 n5000", view{node: "sm"}, "not_joined"},
		{"mistyped", "n1 m5000", view{node: "sm"}, "absent"},
	} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				r, requests := ask(b, s.Fabric, c.view, question(b, c.ends))
				if r.Reason != c.want || c.want == mcast.OK && len(r.Hops) != 4 {
					b.Fatal(textOf(b, r))
				}
				b.ReportMetric(float64(requests), "requests")
			}
		})
	}
}
