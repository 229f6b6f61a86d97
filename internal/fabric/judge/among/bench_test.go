package among

import (
	"testing"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/test/lab"
)

// BenchmarkAmong asks a real OpenSM about a healthy job on a fabric of 1,250 hosts with
// eight rails each. The hosts are limited members of the default partition, and full ones
// of their tenant's.
func BenchmarkAmong(b *testing.B) {
	c := lab.Rails{Hosts: 1250, Rails: 8, Servers: []string{"mgmt"}}.Build()
	job, others := c.AdaptersOf(gpus(1, 1024)...), c.AdaptersOf(gpus(1025, 1250)...)
	s := start(b, c, defaultRule(c)+rule(c, tenantA, ",ipoib,indx0", job, nil)+rule(c, tenantB, ",ipoib,indx0", others, nil))
	s.Join(tenantA, job...)
	s.SM.Sweep()
	const few, many = "gpu[001-016]", "gpu[001-999],gpu[1000-1024]"
	for _, trial := range []struct {
		name, hosts string
		view
		Question
	}{
		{"16 hosts", few, view{}, Question{}},
		{"16 hosts with the key", few, view{keyed: true}, Question{}},
		{"1,024 hosts", many, view{}, Question{}},
		{"1,024 hosts with the key", many, view{keyed: true}, Question{}},
		{"1,024 hosts by RDMA", many, view{keyed: true}, Question{RDMA: true}},
	} {
		b.Run(trial.name, func(b *testing.B) {
			for b.Loop() {
				r := site{b, s.Fabric, c}.ask(trial.view, trial.hosts, trial.Question)
				if r.Severity != finding.OK || r.logged != "" {
					b.Fatalf("%s\nOpenSM logged: %s", r.text(b), r.logged)
				}
				b.ReportMetric(float64(r.requests), "requests")
			}
		})
	}
}
