package isolation

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

func parse(tb testing.TB, content string) *expectfile.File {
	file, err := expectfile.Parse("expect.toml", strings.NewReader(content))
	if err != nil {
		tb.Fatal(err)
	}
	return file
}

func withCode(entries []expect.Entry, code string) []expect.Entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e expect.Entry) bool { return e.Code != code })
}

// A fabric was read with a secret key, and M_Keys protect it. Its first port asks, and runs the SM.
type fabric struct{ *subnet.Snapshot }

func newFabric() fabric {
	f := fabric{&subnet.Snapshot{
		From:     subnet.Viewpoint{Device: "mlx5_0", GUID: 1, Keyed: true, PKeys: subnet.PKeyTable{0xffff}},
		Managers: []subnet.Manager{{GUID: 1, State: subnet.Master}},
	}}
	return f.add("sm mlx5_0", 0xffff)
}

func (f fabric) add(description string, pkeys ...sa.PKey) fabric {
	guid := sa.GUID(len(f.Ports) + 1)
	end := subnet.End{Node: description, NodeGUID: guid, Number: 1}
	f.Ports = append(f.Ports, &subnet.Port{End: end, GUID: guid, PKeys: pkeys, Guarded: subnet.Yes})
	return f
}

// mapped names each port as its description does.
func (f fabric) mapped() *subnet.Snapshot {
	names := map[sa.GUID]string{}
	for _, port := range f.Ports {
		names[port.NodeGUID] = port.Node
	}
	return f.WithNames(names)
}

const twoTenants = `
[[partition]]
pkey = 0x8021
tenant = "acme"
full = "a[1-2]"
ipoib = "none"
[[partition]]
pkey = 0x8022
tenant = "beta"
full = "b[1-2]"
ipoib = "none"
`

func tenants(inDefault sa.PKey) fabric {
	return newFabric().add("a1 mlx5_0", inDefault, 0x8021).add("a2 mlx5_0", inDefault, 0x8021).add("b1 mlx5_0", inDefault, 0x8022)
}

func TestALeakIsOneSentenceWithOneChange(t *testing.T) {
	tenantsMaster := tenants(0x7fff).add("b2 mlx5_0", 0xffff, 0x8022)
	tenantsMaster.Managers[0].GUID = 5
	tenantsMaster.Ports[0].Node = "mgmt mlx5_0"
	standby := tenants(0x7fff).add("sm2 mlx5_0", 0xffff)
	standby.Managers = append(standby.Managers, subnet.Manager{GUID: 5, State: subnet.Standby})
	storage := "[[partition]]\npkey = 0x8010\nfull = 'oss1'\nlimited = 'a1'\nipoib = 'none'"

	for name, c := range map[string]struct {
		fabric     fabric
		file, want string
	}{
		"an open Default": {tenants(0xffff), twoTenants,
			"through 0xffff, a[1-2] (acme) and b1 mlx5_0 (beta) can talk to each other. Make a[1-2],b1 limited in 0xffff"},
		"a stale P_Key": {tenants(0x7fff).add("b2 mlx5_0", 0x7fff, 0x8022, 0x0021), twoTenants,
			"through 0x8021, b2 mlx5_0 (beta) can talk to a[1-2] (acme). The expect file does not give b2 mlx5_0 this membership of 0x8021"},
		"a port that names no host": {tenants(0x7fff).add("MT4123 ConnectX6", 0x7fff, 0x8022), twoTenants,
			"0x0000000000000005 (no tenant) can talk to b1 mlx5_0 (beta)"},
		"the other adapter of a tenant's host": {tenants(0x7fff).add("a1 mlx5_1", 0x7fff, 0x0099).add("x mlx5_0", 0x7fff, 0x8099),
			strings.Replace(twoTenants, "a[1-2]", "a[1-2]:mlx5_0", 1), "Take a1 mlx5_1 out of 0x8099"},
		"a server that is not shared": {tenants(0x7fff).add("a1 mlx5_1", 0x7fff, 0x0010).add("oss1 mlx5_0", 0x7fff, 0x8010), twoTenants + storage,
			"If every tenant may talk to oss1 mlx5_0, add that to `shared`"},
		"a standby that is not shared": {standby, twoTenants, "If every tenant may talk to sm2 mlx5_0, add that to `shared`"},
		"a tenant's host as master":    {tenantsMaster, "shared = 'mgmt'\n" + twoTenants, "run it on a host that is no tenant's"},
		"two machines with one name":   {tenants(0x7fff).add("a1 mlx5_0", 0x7fff, 0x8021), twoTenants, "2 ports with no host name (no tenant)"},
	} {
		proof := Judge(subnet.NewModel(c.fabric.Snapshot), expect.Question{File: parse(t, c.file)})
		leaks := withCode(proof.Unmet, expect.NotIsolated)
		if len(leaks) != 1 || !strings.Contains(leaks[0].Sentences(), c.want) || proof.Result != "" {
			t.Errorf("%s: got %+v", name, leaks)
		}
	}
}

func TestTheProofClaimsNoMoreThanItSaw(t *testing.T) {
	judge := func(s *subnet.Snapshot) *Proof {
		return Judge(subnet.NewModel(s), expect.Question{File: parse(t, twoTenants)})
	}
	sound := judge(tenants(0x7fff).mapped())
	if sound.Unmet != nil || sound.Unjudged != nil || !strings.Contains(sound.Result, "no host of 2 tenants") ||
		!strings.Contains(sound.Limits[0].Message, "hosts that are off (b2)") {
		t.Errorf("got %+v", sound)
	}

	defaultKey, readable, starting := tenants(0x7fff), tenants(0x7fff), tenants(0x7fff).add("b2 mlx5_0", 0xffff)
	defaultKey.From.DefaultKey = true
	readable.Ports[2].Guarded = subnet.No
	for want, s := range map[string]*subnet.Snapshot{
		"the SA's key is the default one":  defaultKey.mapped(),
		"1 port has an M_Key that is zero": readable.mapped(),
		"those of a[1-2],b1":               tenants(0x7fff).Snapshot,
	} {
		if got := judge(s).Unmet; len(got) != 1 || got[0].Code != expect.IsolationUnprotected || !strings.Contains(got[0].Message, want) {
			t.Errorf("got %+v, want %q", got, want)
		}
	}

	// A new port has the default P_Key as a full member until the SM has set it up.
	starting.Gaps = []subnet.Gap{{Kind: subnet.PortsStarting, At: []subnet.End{starting.Ports[4].End}}}
	impostor := tenants(0x7fff).add("a1 mlx5_0", 0x7fff)
	for _, s := range []*subnet.Snapshot{starting.Snapshot, impostor.Snapshot} {
		proof := judge(s)
		if len(withCode(proof.Unmet, expect.NotIsolated)) != 0 || len(proof.Unjudged) != 1 || proof.Result != "" {
			t.Errorf("got %+v", proof)
		}
	}
}

func TestAHostOfTheMapHasOnlyThePortsOfTheMap(t *testing.T) {
	for _, liar := range []string{"mgmt1 mlx5_9", "b1 mlx5_9"} {
		f := tenants(0x7fff).add("mgmt1 mlx5_0", 0xffff).add(liar, 0x7fff, 0x8022)
		s := f.WithNames(map[sa.GUID]string{2: "a1", 3: "a2", 4: "b1", 5: "mgmt1"})
		proof := Judge(subnet.NewModel(s), expect.Question{File: parse(t, "shared = 'mgmt1'\n"+twoTenants)})
		if leaks := withCode(proof.Unmet, expect.NotIsolated); len(leaks) != 1 || leaks[0].Ports[0].GUID != sa.GUID(6).String() {
			t.Errorf("a port that calls itself %s: got %+v", liar, proof)
		}
	}
}

func TestAPortWithNoNameMayBeATenants(t *testing.T) {
	// It could talk to x, and so it matters whether it is a1.
	for pkey, doubts := range map[sa.PKey]int{0xffff: 1, 0x7fff: 0} {
		f := newFabric().add("MT4123 ConnectX6", pkey).add("x mlx5_0", 0x7fff)
		proof := Judge(subnet.NewModel(f.Snapshot), expect.Question{File: parse(t, twoTenants)})
		if len(proof.Unjudged) != doubts || (proof.Result == "") != (doubts == 1) {
			t.Errorf("with %v: got %+v", pkey, proof)
		}
	}
}

func TestACardThatHasMovedToAnotherTenantIsNoProof(t *testing.T) {
	// A tenant may call its hosts what it likes, as long as that is no other host's name.
	for description, doubts := range map[string]int{"b1 mlx5_1": 1, "sm mlx5_1": 1, "a1 mlx5_1": 0, "worker-7 mlx5_1": 0, "localhost": 0} {
		f := tenants(0x7fff)
		names := map[sa.GUID]string{1: "sm", 2: "a1", 3: "a2", 4: "b1"}
		f.Ports[2].Node = description
		proof := Judge(subnet.NewModel(f.WithNames(names)), expect.Question{File: parse(t, twoTenants)})
		if len(proof.Unjudged) != doubts || (proof.Result == "") != (doubts == 1) {
			t.Errorf("a2 calls itself %s: got %+v", description, proof)
		}
	}
}

func TestTwoPortsOfOneAdapterAreNotTwoMachines(t *testing.T) {
	f := tenants(0x7fff).add("a1 mlx5_0", 0x7fff, 0x8021).add("a1 mlx5_0", 0x7fff) // the last one has copied the name
	f.Ports[4].NodeGUID = f.Ports[1].NodeGUID
	f.Ports[4].Number = 2
	proof := Judge(subnet.NewModel(f.Snapshot), expect.Question{File: parse(t, twoTenants)})
	if leaks := withCode(proof.Unmet, expect.NotIsolated); len(leaks) != 0 || len(proof.Unjudged) != 1 {
		t.Errorf("got %+v", proof)
	}
}

// BenchmarkProof has 10,000 ports of 500 tenants, with Default closed and open.
func BenchmarkProof(b *testing.B) {
	for name, inDefault := range map[string]sa.PKey{"closed": 0x7fff, "open": 0xffff} {
		f, content := newFabric(), ""
		for tenant := range 500 {
			pkey := sa.PKey(0x8100 + tenant)
			content += fmt.Sprintf("[[partition]]\npkey = %v\ntenant = 't%d'\nfull = 't%[2]d-[0-4]'\nipoib = 'none'\n", pkey, tenant)
			for port := range 20 {
				f.add(fmt.Sprintf("t%d-%d mlx5_%d", tenant, port/4, port%4), inDefault, pkey)
			}
		}
		question := expect.Question{File: parse(b, content)}
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if leaks := withCode(Judge(subnet.NewModel(f.Snapshot), question).Unmet, expect.NotIsolated); len(leaks) != int(inDefault>>15) {
					b.Fatalf("%d leaks", len(leaks))
				}
			}
		})
	}
}
