package among

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/sim/ibsim"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// newCluster has eight hosts of four rails, two storage servers, and mgmt.
func newCluster() *lab.Cluster {
	return lab.Rails{Hosts: 8, Rails: 4, Servers: []string{"mgmt", "oss01", "oss02"}}.Build()
}

func firstRails(c *lab.Cluster, hosts []string) []*lab.Adapter {
	var adapters []*lab.Adapter
	for _, host := range hosts {
		adapters = append(adapters, c.Adapter(host, 0))
	}
	return adapters
}

// startTenants gives gpu001 to gpu006 to one tenant and the others to another. The first rail
// of each is a client of the servers. Every port joins its groups, but for the idle ones.
func startTenants(t *testing.T, c *lab.Cluster, idle ...*lab.Adapter) site {
	a, b := c.AdaptersOf(gpus(1, 6)...), c.AdaptersOf(gpus(7, 8)...)
	servers, clients := c.AdaptersOf("oss01", "oss02"), firstRails(c, gpus(1, 8))
	s := start(t, c, defaultRule(c)+rule(c, tenantA, ",ipoib,indx0", a, nil)+rule(c, tenantB, ",ipoib,indx0", b, nil)+
		rule(c, storage, ",ipoib", servers, clients))
	s.Join(tenantA, without(a, idle...)...)
	s.Join(tenantB, without(b, idle...)...)
	s.Join(storage, without(slices.Concat(servers, clients), idle...)...)
	return s
}

func (s site) unplug(adapters ...*lab.Adapter) {
	for _, a := range adapters {
		s.Unplug(a.Node)
	}
	s.SM.Sweep()
}

func (s site) saved() *subnet.Model {
	node, err := ibsim.Attach(s.Socket, "mgmt-0")
	must(s, err)
	defer node.Close()
	origin, err := query.Choose(ibsim.Host{Node: node}, config.Default(), mcast.PortID{}, 0)
	must(s, err)
	snapshot, err := live.Read(s.Context(), origin, config.Default(), live.Options{})
	must(s, err)
	return subnet.NewModel(snapshot)
}

func expectFile(t *testing.T, content string) *expectfile.File {
	file, err := expectfile.Parse("expect.toml", strings.NewReader(content))
	must(t, err)
	return file
}

func TestHealthySetsRaiseNoAlarm(t *testing.T) {
	s := startTenants(t, newCluster())
	s.wantAlways("gpu[001-006]", Question{}, "OK", "", "6 hosts can talk in 0x8021", "gpu[001-006] ok ok ok ok")
	s.wantAlways("GPU001.example.org,gpu002,gpu001", Question{}, "OK", "", "2 hosts")
	s.wantAlways("gpu003", Question{}, "OK", "", "only one host")
	s.wantAlways("gpu[001-006],oss[01-02]", Question{}, "OK", "", "in 0x8030, 0x8021", "oss[01-02] ok - - -")
	s.wantAlways("gpu001,oss[01-02]", Question{}, "OK", "", "in 0x8030", "gpu001 ok up up up")
	s.wantAlways("gpu[001-008],oss01", Question{PKey: storage}, "OK", "")
	s.wantAlways("gpu[001-006]:mlx5_2", Question{}, "OK", "", "6 ports")
	s.want(s.ask(view{node: "gpu002-1"}, "gpu[001-006]", Question{}), "OK", "")
	s.want(s.ask(view{keyed: true}, "gpu[001-006]", Question{RDMA: true}), "OK", "", "by RDMA in 0x8021")
}

func TestHostOfAnotherTenant(t *testing.T) {
	s := startTenants(t, newCluster())
	const stranger = "gpu007 mlx5_0 not_in_partition, gpu007 mlx5_1 not_in_partition, " +
		"gpu007 mlx5_2 not_in_partition, gpu007 mlx5_3 not_in_partition"
	for _, hosts := range []string{"gpu[001-007]", "gpu[001-007],oss01", "gpu[006-007]"} {
		for _, keyed := range []bool{false, true} {
			r := s.ask(view{keyed: keyed}, hosts, Question{})
			if hosts != "gpu[006-007]" {
				s.want(r, "CRITICAL", stranger, "gpu007 mlx5_[0-3]: not in partition 0x8021")
			}
			if r.Severity != finding.Critical || strings.Contains(r.text(t), "--add") {
				t.Errorf("two tenants must not be joined:\n%s", r.text(t))
			}
		}
	}
	// From within the tenant, the SA hides the other tenant's host.
	s.want(s.ask(view{node: "gpu001-1"}, "gpu[001-007]", Question{}), "CRITICAL", "gpu007 absent", "in no partition that lets this host see it")
	s.wantAlways("gpu[001-002]", Question{PKey: storage}, "CRITICAL", "gpu001 not_full, gpu002 not_full", "on purpose")
}

func TestTieIsANote(t *testing.T) {
	c := newCluster()
	s := startTenants(t, c, c.Adapter("gpu003", 2))
	s.unplug(c.Adapter("gpu002", 3))
	s.wantAlways("gpu[001-002]", Question{}, "OK", "", "only half of the like hosts have mlx5_3: gpu001")
	s.wantAlways("gpu[003-004]", Question{}, "OK", "", "only half of the like hosts use 0x8021 on mlx5_2: gpu004")
	s.wantAlways("gpu[001-004]", Question{}, "WARNING", "gpu002 mlx5_3 port_missing, gpu003 mlx5_2 not_joined")

	file := expectFile(t, "[[hosts]]\nnames = 'gpu[001-008]'\nports = 4\n[[partition]]\npkey = 0x8021\nfull = 'gpu[001-006],mgmt'\nipoib = 'ports'")
	s.wantAlways("gpu[001-002]", Question{Expect: file}, "WARNING", "gpu002 mlx5_3 port_missing")
	s.wantAlways("gpu[003-004]", Question{Expect: file}, "WARNING", "gpu003 mlx5_2 not_joined")
	s.wantAlways("gpu[004-006]", Question{Expect: file}, "OK", "")
	if notes := s.ask(view{keyed: true}, "gpu[001-002]", Question{Expect: file}).Notes; len(notes) > 0 {
		t.Errorf("the file has settled the tie, but the notes are %q", notes)
	}
}

func TestRailThatTheWholeSetLacks(t *testing.T) {
	c := newCluster()
	s := startTenants(t, c)
	before := s.saved()
	s.unplug(c.Adapter("gpu001", 2), c.Adapter("gpu002", 2))
	s.wantAlways("gpu[001-002]", Question{}, "OK", "", "lack mlx5_2, which most such hosts outside the set have")
	s.wantAlways("gpu[001-002]", Question{Since: before}, "WARNING", "gpu001 mlx5_2 port_missing, gpu002 mlx5_2 port_missing")
	s.wantAlways("gpu001,gpu003", Question{Since: before}, "WARNING", "gpu001 mlx5_2 port_missing", "(leaf1-2 port 1)")
	s.wantAlways("gpu[002-004]:mlx5_2", Question{}, "CRITICAL", "gpu002 mlx5_2 port_missing")
}

func TestPortThatIsDownIsNotCalledAnOutsider(t *testing.T) {
	c := newCluster()
	s := startTenants(t, c)
	s.unplug(c.Adapter("gpu002", 0))
	s.wantAlways("gpu[001-002],oss01", Question{PKey: storage}, "CRITICAL", "gpu002 mlx5_0 port_missing")
	s.wantAlways("gpu[001-006],oss01", Question{}, "CRITICAL", "gpu002 mlx5_0 port_missing")
}

func TestClientsAreNotBlamedForAServerThatIsOff(t *testing.T) {
	c := newCluster()
	s := startTenants(t, c)
	s.unplug(c.Adapter("oss01", 0))
	s.wantAlways("gpu[001-002],oss01", Question{PKey: storage}, "CRITICAL", "oss01 absent")
	s.wantAlways("gpu[001-002]:mlx5_0,OSS01,oss01", Question{}, "CRITICAL", "OSS01 absent")
}

func TestHostThatMayHaveNoNameYet(t *testing.T) {
	c := newCluster()
	c.Adapter("gpu002", 1).Description = "MT4123 ConnectX6 Mellanox Technologies"
	s := startTenants(t, c)
	guid := c.Adapter("gpu002", 1).GUID().String()
	s.wantAlways("gpu[001-004]", Question{}, "UNKNOWN", "", "gpu002 mlx5_1: not found, but the port "+guid)
	r := s.ask(view{}, "gpu[003-004],gpu099", Question{})
	s.want(r, "UNKNOWN", "", "gpu099: not found", guid)
	if r.Reachable != nil || r.HostList() != "" {
		t.Errorf("it lists %q, or knows whether all are reachable", r.HostList())
	}
}

func TestRailsWithoutIPoIB(t *testing.T) {
	c := newCluster()
	all := c.AdaptersOf(gpus(1, 8)...)
	odd := c.Adapter("gpu004", 1)
	s := start(t, c, defaultRule(c)+rule(c, tenantA, ",indx0", without(all, odd), nil)+rule(c, tenantA, "", []*lab.Adapter{odd}, nil))
	s.wantAlways("gpu[001-002]", Question{}, "CRITICAL", "gpu001 no_group, gpu002 no_group", "RDMA has a path in 0x8021", "--rdma")
	s.want(s.ask(view{keyed: true}, "gpu[001-003]", Question{RDMA: true}), "OK", "")
	s.want(s.ask(view{}, "gpu[001-003]", Question{RDMA: true}), "UNKNOWN", "", "sa.key_file")
	s.want(s.ask(view{keyed: true}, "gpu[001-008]", Question{RDMA: true}), "WARNING", "gpu004 mlx5_1 slot0_differs", "0x7fff is in slot 0")
}

func TestAskerOutsideThePartition(t *testing.T) {
	c := newCluster()
	a := without(c.AdaptersOf(gpus(1, 8)...), c.Adapter("gpu005", 3))
	s := start(t, c, defaultRule(c)+fmt.Sprintf("a=0x21,ipoib,indx0 : %s;", lab.Members(a, "full")))
	s.wantAlways("gpu[001-006]", Question{}, "UNKNOWN", "gpu005 mlx5_3 not_in_partition", "this host is not in 0x8021", "RDMA has a path")
	s.want(s.ask(view{keyed: true}, "gpu[001-006]", Question{RDMA: true}), "WARNING", "gpu005 mlx5_3 not_in_partition")
}

// OpenSM keeps a port in a group when it loses the P_Key.
func TestPortThatLostItsPKeyAfterItJoined(t *testing.T) {
	c := newCluster()
	all := c.AdaptersOf(gpus(1, 8)...)
	const openDefault = "Default=0x7fff,ipoib : ALL=full;\n"
	s := start(t, c, openDefault+rule(c, tenantA, ",ipoib", all, nil))
	s.Join(sa.DefaultPKey, firstRails(c, gpus(1, 8))...)
	s.Join(tenantA, all...)
	s.wantAlways("gpu[001-008]", Question{}, "OK", "")
	s.SetPartitions(openDefault + rule(c, tenantA, ",ipoib", without(all, c.Adapter("gpu006", 2)), nil))
	s.SM.Sweep()
	s.wantAlways("gpu[001-008]", Question{}, "WARNING", "gpu006 mlx5_2 not_in_partition",
		fmt.Sprintf("--pkey 0x8021 --add %v --diff", c.Adapter("gpu006", 2).GUID()))

	// Two hosts that can talk in the default partition, of which one has lost its tenant's.
	s.SetPartitions(openDefault + rule(c, tenantA, ",ipoib", without(all, c.AdaptersOf("gpu006")...), nil))
	s.SM.Sweep()
	s.want(s.ask(view{keyed: true}, "gpu[005-006]", Question{}), "OK", "", "only half of the like hosts are in 0x8021: gpu005")
}

func TestLimitedMembersAreNoFaultBesideAFullOne(t *testing.T) {
	c := newCluster()
	all, limited := c.AdaptersOf(gpus(1, 8)...), c.AdaptersOf("gpu001", "gpu002")
	s := start(t, c, defaultRule(c)+rule(c, tenantA, ",ipoib", without(all, limited...), limited))
	s.Join(tenantA, all...)
	s.want(s.ask(view{}, "gpu[001-008]", Question{}), "OK", "")
	s.want(s.ask(view{keyed: true}, "gpu[001-008]", Question{}), "OK", "", "there are limited ports on gpu[001-002]")
	s.wantAlways("gpu[001-003]", Question{}, "OK", "")
	s.wantAlways("gpu[001-002]", Question{}, "CRITICAL", "gpu001 not_full, gpu002 not_full", "0x8021")
}

func TestLinkThatHasLostLanes(t *testing.T) {
	c := newCluster()
	all := c.AdaptersOf(gpus(1, 8)...)
	s := start(t, c, defaultRule(c)+rule(c, tenantA, ",ipoib", all, nil), "force_link_width 0")
	s.Join(tenantA, all...)
	// In ibsim, whatever the SM writes to the other end trains the link anew.
	lab.Eventually(t, "the SM to see a link of one lane", func() bool {
		s.EnableLanes(c.Adapter("gpu002", 1).Node, 1)
		s.SM.Signal(syscall.SIGHUP)
		return slices.Equal(s.ask(view{}, "gpu[001-002]", Question{}).faults(), []string{"gpu002 mlx5_1 link_degraded"})
	})
}

func TestPolicyThatRefusesAPath(t *testing.T) {
	c := lab.Rails{Hosts: 30, Rails: 4, Servers: []string{"mgmt"}}.Build()
	policy := filepath.Join(t.TempDir(), "qos-policy.conf")
	lab.WriteFile(t, policy, fmt.Sprintf(`port-groups
		port-group
			name: odd
			port-guid: %v
		end-port-group
	end-port-groups
	qos-levels
		qos-level
			name: default
			sl: 0
		end-qos-level
		qos-level
			name: elsewhere
			sl: 0
			pkey: 0x99
		end-qos-level
	end-qos-levels
	qos-match-rules
		qos-match-rule
			destination: odd
			qos-level-name: elsewhere
		end-qos-match-rule
	end-qos-match-rules
	`, c.Adapter("gpu005", 2).GUID()))
	all := c.AdaptersOf(gpus(1, 8)...)
	s := start(t, c, defaultRule(c)+rule(c, tenantA, ",ipoib", all, nil), "qos TRUE", "qos_policy_file "+policy)
	s.Join(tenantA, all...)
	s.wantAlways("gpu[001-008]", Question{}, "WARNING", "gpu005 mlx5_2 no_path", "ERR 1F")
	// So few ports are asked about one by one.
	s.wantAlways("gpu[004-006]:mlx5_2", Question{}, "CRITICAL", "gpu005 mlx5_2 no_path")
}

// Whichever answer is the last before the SA falls silent, no verdict is made up.
func TestSAThatFallsSilent(t *testing.T) {
	s := startTenants(t, newCluster())
	for _, keyed := range []bool{false, true} {
		needed := s.ask(view{keyed: keyed}, "gpu[001-003]", Question{}).requests
		for answers := 1; answers < needed; answers += 2 {
			r := s.ask(view{keyed: keyed, answers: answers}, "gpu[001-003]", Question{})
			if len(r.Faults) > 0 || r.Severity != finding.Unknown && answers < needed-3 {
				t.Errorf("after %d of %d answers:\n%s", answers, needed, r.text(t))
			}
		}
	}
}

func TestRequestsGrowWithThePorts(t *testing.T) {
	c := lab.Rails{Hosts: 64, Rails: 4, Servers: []string{"mgmt"}}.Build()
	all := c.AdaptersOf(gpus(1, 64)...)
	partitions := defaultRule(c) + rule(c, tenantA, ",ipoib", all, nil)
	for other := range 30 { // the asker is in these, but the set is not
		partitions += rule(c, sa.PKey(0x8100+other), ",ipoib", nil, nil)
	}
	s := start(t, c, partitions)
	s.Join(tenantA, all...)
	for keyed, most := range map[bool]int{false: len(all) + 70, true: 25} {
		r := s.ask(view{keyed: keyed}, "gpu[001-064]", Question{})
		s.want(r, "OK", "")
		if r.requests > most || strings.Count(r.text(t), "\n") > 4 {
			t.Errorf("with the key %t, it took %d requests, and says:\n%s", keyed, r.requests, r.text(t))
		}
	}
}

func TestExpectFileSaysWhoIsMeantToTalk(t *testing.T) {
	c := newCluster()
	a, b := c.AdaptersOf(gpus(1, 4)...), c.AdaptersOf(gpus(5, 8)...)
	rules := defaultRule(c) + rule(c, tenantA, ",ipoib,indx0", a, nil) + fmt.Sprintf("b=0x22,indx0 : %s;\n", lab.Members(b, "full"))
	s := start(t, c, rules)
	q := Question{Expect: expectFile(t, "shared = 'mgmt'\n[[hosts]]\nnames = 'gpu[001-008]'\nports = 4\n"+
		"[[partition]]\npkey = 0x8021\nfull = 'gpu[001-004],mgmt'\ntenant = 'acme'\nslot0 = true\nipoib = 'hosts'\n"+
		"[[partition]]\npkey = 0x8022\nfull = 'gpu[005-008]'\ntenant = 'beta'\nslot0 = true\nipoib = 'none'")}
	keyed := view{keyed: true}
	s.want(s.ask(keyed, "gpu[005-008]", q), "OK", "", "asks for no IPoIB in 0x8022")
	s.want(s.ask(view{}, "gpu[005-008]", q), "UNKNOWN", "", "slot 0")
	s.want(s.ask(keyed, "gpu[001-002]", q), "CRITICAL", "gpu001 not_joined, gpu002 not_joined")

	s.SetPartitions(rules + fmt.Sprintf("b=0x22 : %v=full;", a[1].GUID()))
	s.SM.Sweep()
	rdma := q
	rdma.RDMA = true
	said := strings.Join(strings.Fields(s.ask(keyed, "gpu[001,005-008]", rdma).text(t)), " ")
	if !strings.Contains(said, "(acme, beta) have a path in 0x8022: that is a leak") || strings.Contains(said, "library") {
		t.Errorf("of a leak it says: %s", said)
	}

	c.RemoveSwitch("leaf1-2")
	dead := start(t, c, rules).ask(keyed, "gpu[005-008]", q)
	if dead.HostList() != "gpu[005-008]" || !strings.Contains(strings.Join(strings.Fields(dead.text(t)), " "), "gpu[005-008] ok ok ok GONE") {
		t.Errorf("of a dead leaf it says:\n%s", dead.text(t))
	}
}
