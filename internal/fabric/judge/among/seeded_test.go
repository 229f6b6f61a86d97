package among

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/read/trace"
	"ipoib-agent/internal/ib/record"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

var seeds = flag.Uint64("seeds", 12, "how many random clusters to judge")

// A plot is a random cluster with two tenants, and the faults that were planted in the first.
type plot struct {
	random  *rand.Rand
	cluster *lab.Cluster
	rails   int
	hosts   []string // of the first tenant
	others  []string // of the second

	outside, idle, lateKey []*lab.Adapter // not in the tenant's partition; not joined; its P_Key not in slot 0
	planted, plantedRDMA   []string
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func newPlot(seed uint64) *plot {
	p := &plot{random: rand.New(rand.NewPCG(seed, 30))}
	p.rails = oneOf(p.random, 2, 4, 4, 8)
	count := 9 + p.random.IntN(4)
	p.cluster = lab.Rails{Hosts: count + 2, Rails: p.rails, RailsPerLeaf: oneOf(p.random, 1, 1, 2), Servers: []string{"mgmt", "oss01"}}.Build()
	p.hosts, p.others = gpus(1, count), gpus(count+1, count+2)
	for i, victim := range p.random.Perm(count)[:seed%4] {
		p.plant(p.hosts[victim], int(seed)+i*4)
	}
	return p
}

// plant gives a host one fault. The seeds take the kinds in turn.
func (p *plot) plant(host string, turn int) {
	c := p.cluster
	adapter := c.Adapter(host, p.random.IntN(p.rails))
	both := func(a *lab.Adapter, reason string) {
		p.planted = append(p.planted, a.Description+" "+reason)
		p.plantedRDMA = append(p.plantedRDMA, a.Description+" "+reason)
	}
	switch turn % 11 {
	case 0:
		adapter.Link = ""
		both(adapter, "port_missing")
	case 1:
		p.outside = append(p.outside, adapter)
		both(adapter, "not_in_partition")
	case 2:
		p.idle = append(p.idle, adapter)
		p.planted = append(p.planted, adapter.Description+" not_joined")
	case 3:
		adapter.Link = "4xEDR"
		both(adapter, "port_slow")
	case 4:
		adapter.Link = "4xQDR"
		p.planted = append(p.planted, adapter.Description+" port_too_slow")
		p.plantedRDMA = append(p.plantedRDMA, adapter.Description+" port_slow")
	case 5:
		adapter.Link = "1xHDR" // just as fast as the group
		both(adapter, "port_slow")
	case 6:
		if first, last := c.Adapter(host, 0), c.Adapter(host, p.rails-1); first.Leaf != last.Leaf {
			lab.Cross(first, last)
			both(first, "rails_crossed")
			both(last, "rails_crossed")
		}
	case 7:
		for _, a := range c.AdaptersOf(host) {
			a.Link = ""
		}
		p.planted = append(p.planted, host+" absent")
		p.plantedRDMA = append(p.plantedRDMA, host+" absent")
	case 8:
		for _, a := range c.AdaptersOf(host) {
			p.outside = append(p.outside, a)
			both(a, "not_in_partition")
		}
	case 9:
		p.lateKey = append(p.lateKey, adapter)
		p.plantedRDMA = append(p.plantedRDMA, adapter.Description+" slot0_differs")
	case 10:
		for _, a := range c.AdaptersOf(host) {
			p.idle = append(p.idle, a)
			p.planted = append(p.planted, a.Description+" not_joined")
		}
	}
}

func cabled(adapters []*lab.Adapter) []*lab.Adapter {
	return slices.DeleteFunc(slices.Clone(adapters), func(a *lab.Adapter) bool { return a.Link == "" })
}

// talks is what the ports find out by themselves: each tries to join, and asks for its paths.
// It returns which hosts have a pair of ports that can talk, by IPoIB and by RDMA.
func (p *plot) talks(s site) (byIPoIB, byRDMA map[[2]string]bool) {
	all := cabled(p.cluster.AdaptersOf(p.hosts...))
	joined := map[*lab.Adapter]bool{}
	reaches := map[*lab.Adapter]map[sa.GUID]bool{}
	for _, a := range all {
		client := s.Dial(a.Node)
		if !slices.Contains(p.idle, a) {
			_, err := client.Set(s.Context(), client.Call, client.JoinRecord(a.GUID(), tenantA), lab.JoinMask)
			if !errors.Is(err, sa.StatusInvalid) {
				must(s, err)
			}
			joined[a] = err == nil
		}
		paths := record.Paths(record.Path{From: client.Port.GID, PKey: tenantA})
		records, err := client.Table(s.Context(), client.Call, paths.Query)
		must(s, err)
		reaches[a] = map[sa.GUID]bool{}
		for _, found := range records {
			reaches[a][paths.Decode(found).To.GUID()] = true
		}
		client.Close()
	}
	byIPoIB, byRDMA = map[[2]string]bool{}, map[[2]string]bool{}
	for _, a := range all {
		for _, b := range all {
			hosts := [2]string{a.Host, b.Host}
			byIPoIB[hosts] = byIPoIB[hosts] || reaches[a][b.GUID()] && joined[a] && joined[b]
			byRDMA[hosts] = byRDMA[hosts] || reaches[a][b.GUID()] && !slices.Contains(p.lateKey, a) && !slices.Contains(p.lateKey, b)
		}
	}
	return byIPoIB, byRDMA
}

func (p *plot) allTalk(talks map[[2]string]bool) bool {
	for _, a := range p.hosts {
		for _, b := range p.hosts {
			if a != b && !talks[[2]string{a, b}] {
				return false
			}
		}
	}
	return true
}

// Here the real OpenSM is the judge. The faults are exactly those that were planted, and
// the set is reachable exactly if each two hosts have got a path and a group themselves.
func TestVerdictsAgreeWithOpenSM(t *testing.T) {
	seen := map[string]bool{}
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			p := newPlot(seed)
			c := p.cluster
			members := without(c.AdaptersOf(p.hosts...), slices.Concat(p.outside, p.lateKey)...)
			clients := firstRails(c, slices.Concat(p.hosts, p.others))
			s := start(t, c, defaultRule(c)+
				rule(c, tenantA, ",ipoib,rate=20,indx0", members, nil)+rule(c, tenantA, "", p.lateKey, nil)+
				rule(c, tenantB, ",ipoib,indx0", c.AdaptersOf(p.others...), nil)+
				rule(c, storage, ",ipoib", c.AdaptersOf("oss01"), clients))
			s.Join(tenantB, c.AdaptersOf(p.others...)...)
			s.Join(storage, cabled(clients)...)
			byIPoIB, byRDMA := p.talks(s)

			for _, trial := range []struct {
				view
				Question
			}{
				{view{}, Question{}},
				{view{}, Question{PKey: tenantA}},
				{view{keyed: true}, Question{}},
				{view{keyed: true}, Question{PKey: oneOf(p.random, 0, tenantA), RDMA: true}},
			} {
				planted, talks := p.planted, byIPoIB
				if trial.RDMA {
					planted, talks = p.plantedRDMA, byRDMA
				}
				severity := finding.OK
				if len(planted) > 0 {
					severity = finding.Warning
				}
				if !p.allTalk(talks) {
					severity = finding.Critical
				}
				r := s.ask(trial.view, strings.Join(p.hosts, ","), trial.Question)
				s.want(r, severity.String(), strings.Join(slices.Sorted(slices.Values(planted)), ", "))
				if r.Reachable == nil || *r.Reachable != p.allTalk(talks) || r.PKey != tenantA.String() {
					t.Errorf("%+v: the ports themselves say that all talk is %t:\n%s", trial, p.allTalk(talks), r.text(t))
				}
				if lines := strings.Count(r.logged, "\n"); lines > trace.MostLogLines || trial.keyed && lines > 0 {
					t.Errorf("%+v: OpenSM logged:\n%s", trial, r.logged)
				}
				seen[severity.String()] = true
				for _, f := range r.Faults {
					seen[f.Reason] = true
				}
			}
		})
	}
	for _, kind := range []string{
		"OK", "WARNING", "CRITICAL", "absent", "port_missing", "port_slow", "not_in_partition", "slot0_differs",
		"port_too_slow", "not_joined", "rails_crossed",
	} {
		if !seen[kind] && !testing.Short() {
			t.Errorf("no seed had the case %q", kind)
		}
	}
}
