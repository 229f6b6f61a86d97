package isolation

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/config"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/ib/record"
	"ipoib-agent/internal/sim/ibsim"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

const siteFile = `shared = "mgmt1,oss1"
[[partition]]
pkey = 0xffff
full = "sm,mgmt1"
ipoib = "none"
[[partition]]
pkey = 0x8010
full = "oss1"
limited = "gpu[001-007]:mlx5_0"
ipoib = "none"
[[partition]]
pkey = 0x8021
tenant = "acme"
full = "gpu[001-002],mgmt1"
ipoib = "none"
[[partition]]
pkey = 0x8022
tenant = "beta"
full = "gpu003"
limited = "gpu004"
ipoib = "none"
[[partition]]
pkey = 0x8023
tenant = "gamma"
full = "gpu[005-006]:mlx5_0"
ipoib = "none"
`

var (
	siteTenants = map[string]string{
		"gpu001": "acme", "gpu002": "acme", "gpu003": "beta", "gpu004": "beta", "gpu005": "gamma", "gpu006": "gamma",
	}
	sitePKeys = []sa.PKey{sa.DefaultPKey, 0x8010, 0x8021, 0x8022, 0x8023, 0x8099}
)

// A site has three tenants, a host of no tenant, and one whose ports have no name.
type site struct {
	*testing.T
	fabric  *lab.Fabric
	cluster *lab.Cluster
}

// A layout says of each member of each partition whether it is a full one.
type layout map[sa.PKey]map[*lab.Adapter]bool

func (s site) soundLayout() layout {
	l := layout{}
	put := func(pkey sa.PKey, full bool, adapters ...*lab.Adapter) {
		for _, a := range adapters {
			l[pkey][a] = full
		}
	}
	for _, pkey := range sitePKeys {
		l[pkey] = map[*lab.Adapter]bool{}
	}
	c := s.cluster
	put(sa.DefaultPKey, false, c.Adapters...)
	put(sa.DefaultPKey, true, c.AdaptersOf("sm", "mgmt1")...)
	put(0x8010, true, c.AdaptersOf("oss1")...)
	for n := range 7 {
		put(0x8010, false, c.Adapter(lab.GPU(n+1), 0))
	}
	put(0x8021, true, c.AdaptersOf("gpu001", "gpu002", "mgmt1")...)
	put(0x8022, true, c.AdaptersOf("gpu003")...)
	put(0x8022, false, c.AdaptersOf("gpu004")...)
	put(0x8023, true, c.Adapter("gpu005", 0), c.Adapter("gpu006", 0))
	return l
}

func (s site) apply(l layout) {
	conf := ""
	for _, pkey := range sitePKeys {
		members := []string{"ALL_SWITCHES=full"}
		for _, a := range s.cluster.Adapters {
			if full, isMember := l[pkey][a]; isMember {
				members = append(members, lab.Members([]*lab.Adapter{a}, map[bool]string{true: "full", false: "limited"}[full]))
			}
		}
		conf += fmt.Sprintf("p%x=%v : %s;\n", uint16(pkey), pkey.Base(), strings.Join(members, ",\n"))
	}
	s.fabric.SetPartitions(conf)
	s.fabric.SM.Sweep()
}

func (s site) dial(node string, cfg *config.Config) (*query.Conn, func()) {
	attached, err := ibsim.Attach(s.fabric.Socket, node)
	if err != nil {
		s.Fatal(err)
	}
	from, err := query.Choose(ibsim.Host{Node: attached}, cfg, mcast.PortID{}, 0)
	if err != nil {
		s.Fatal(err)
	}
	conn, err := query.Dial(from, cfg)
	if err != nil {
		s.Fatal(err)
	}
	return conn, func() { conn.Close(); attached.Close() }
}

func (s site) config(settings string) *config.Config {
	cfg, err := config.Parse("config.toml", strings.NewReader(settings+"timeout = '30s'"))
	if err != nil {
		s.Fatal(err)
	}
	return cfg
}

// forbiddenPaths has each tenant's port ask the SA for its own paths. It returns, for each
// partition, the ports at the two ends of those that should not exist.
func (s site) forbiddenPaths() map[string]map[string]bool {
	byGUID := map[sa.GUID]*lab.Adapter{}
	for _, a := range s.cluster.Adapters {
		byGUID[a.GUID()] = a
	}
	ends := map[string]map[string]bool{}
	for _, from := range s.cluster.AdaptersOf(slices.Sorted(maps.Keys(siteTenants))...) {
		conn, hangUp := s.dial(from.Node, s.config("[sa]\n"))
		for _, pkey := range sitePKeys {
			paths, err := query.Read(s.Context(), conn, record.Paths(record.Path{From: conn.GID(from.GUID()), PKey: pkey}))
			if err != nil {
				s.Fatal(err)
			}
			for _, path := range paths {
				to := byGUID[path.To.GUID()]
				if to == nil || to.Host == "mgmt1" || to.Host == "oss1" || to.Host == "sm" && pkey == sa.DefaultPKey ||
					siteTenants[to.Host] == siteTenants[from.Host] {
					continue
				}
				if ends[pkey.String()] == nil {
					ends[pkey.String()] = map[string]bool{}
				}
				ends[pkey.String()][from.GUID().String()] = true
				ends[pkey.String()][to.GUID().String()] = true
			}
		}
		hangUp()
	}
	return ends
}

func (s site) prove(node, settings string) *Proof {
	conn, hangUp := s.dial(node, s.config(settings))
	defer hangUp()
	snapshot, err := live.ReadOn(s.Context(), conn, live.Options{})
	if err != nil {
		s.Fatal(err)
	}
	return Judge(subnet.NewModel(snapshot), expect.Question{File: parse(s, siteFile)})
}

func newSite(t *testing.T) site {
	cluster := lab.Rails{Hosts: 8, Rails: 2, Servers: []string{"mgmt1", "oss1"}}.Build()
	for _, a := range cluster.AdaptersOf("gpu008") {
		a.Description = "MT4123 ConnectX6   Mellanox Technologies"
	}
	return site{t, lab.Start(t, lab.Spec{Net: cluster.Net()}), cluster}
}

func TestALeakIsFoundExactlyWhereTheSAGivesAForbiddenPath(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	seeds, leaks, harmless := uint64(30), 0, 0
	if testing.Short() {
		seeds = 6
	}
	for seed := range seeds {
		random := rand.New(rand.NewPCG(seed, 29))
		l := s.soundLayout()
		for range random.IntN(4) {
			a := s.cluster.Adapters[random.IntN(len(s.cluster.Adapters))]
			pkey := sitePKeys[random.IntN(len(sitePKeys))]
			l[pkey][a] = l[pkey][a] || random.IntN(2) == 0
		}
		s.apply(l)
		forbidden := s.forbiddenPaths()
		proof := s.prove("mgmt1-0", lab.KeyConfig(t, 1))
		found := withCode(proof.Unmet, expect.NotIsolated)
		if len(found) != len(forbidden) || proof.Unjudged != nil || (proof.Result == "") != (len(found) > 0) {
			t.Fatalf("seed %d: the SA has forbidden paths between %v, and the proof is %+v", seed, forbidden, proof)
		}
		if len(found) == 0 {
			harmless++
			continue
		}

		// To take from the culprits what they should not have must end every leak.
		sound := s.soundLayout()
		for _, entry := range found {
			leaks++
			pkey := sitePKeys[slices.IndexFunc(sitePKeys, func(p sa.PKey) bool { return p.String() == entry.PKey })]
			for _, port := range entry.Ports {
				if !forbidden[entry.PKey][port.GUID] {
					t.Errorf("seed %d: %v has no forbidden path, but is blamed in: %s", seed, port, entry.Message)
				}
				a := s.cluster.Adapters[slices.IndexFunc(s.cluster.Adapters, func(a *lab.Adapter) bool { return a.GUID().String() == port.GUID })]
				delete(l[pkey], a)
				if full, isMember := sound[pkey][a]; isMember {
					l[pkey][a] = full
				}
			}
		}
		s.apply(l)
		if left := s.forbiddenPaths(); len(left) > 0 {
			t.Errorf("seed %d: after the change of %+v, there are still paths between %v", seed, found, left)
		}
	}
	if leaks == 0 || harmless == 0 {
		t.Errorf("%d leaks, and %d layouts without one", leaks, harmless)
	}
	t.Logf("%d leaks, and %d layouts without one", leaks, harmless)
}

func TestIsolationIsJudgedOnlyWithTheKeyAndFromAFullMemberOfDefault(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.apply(s.soundLayout())
	for node, settings := range map[string]string{"mgmt1-0": "[sa]\n", "gpu001-0": lab.KeyConfig(t, 1)} {
		if proof := s.prove(node, settings); proof.Result != "" || proof.Unmet != nil || len(withCode(proof.Unjudged, expect.NotIsolated)) != 1 {
			t.Errorf("from %s: %+v", node, proof)
		}
	}
	// OpenSM's key is the default one, ibsim's M_Keys are zero, and there is no node name map.
	if got := withCode(s.prove("mgmt1-0", lab.KeyConfig(t, 1)).Unmet, expect.IsolationUnprotected); len(got) != 3 {
		t.Errorf("got %+v", got)
	}
}
