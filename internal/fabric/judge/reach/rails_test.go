package reach

import (
	"fmt"
	"strings"
	"testing"

	"ipoib-agent/config"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/sim/ibsim"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// The hosts of a railSite have two adapters each. The simulator calls gpu1's "gpu1-0" and "gpu1-1".
const (
	gpu1Rail0 sa.GUID = 0x10001 + iota<<8
	gpu1Rail1
	gpu2Rail0
	gpu2Rail1
	oss1Rail0
	oss1Rail1
)

// storageRule has the first rail of each client, and both ports of the server.
var storageRule = fmt.Sprintf("st=0x10,ipoib : %v=full, %v=limited, %v=limited, %v=full, %v=full;\n",
	mgmt, gpu1Rail0, gpu2Rail0, oss1Rail0, oss1Rail1)

var closedDefault = fmt.Sprintf("Default=0x7fff,ipoib : ALL=limited, ALL_SWITCHES=full, SELF=full, %v=full;\n", mgmt)

func newRailSite(t *testing.T, partitions string) site {
	if testing.Short() {
		t.Skip("needs OpenSM")
	}
	hosts := []lab.Host{{Name: "mgmt", Link: "4xEDR", GUID: mgmt - 1}}
	for n := range 6 {
		host := []string{"gpu1", "gpu2", "oss1"}[n/2]
		hosts = append(hosts, lab.Host{
			Name: fmt.Sprint(host, "-", n%2), Description: fmt.Sprint(host, " mlx5_", n%2),
			Link: "4xEDR", GUID: gpu1Rail0 - 1 + sa.GUID(n)<<8,
		})
	}
	return site{t, lab.Start(t, lab.Spec{Hosts: hosts, Partitions: partitions, Options: fmt.Sprintf("sa_key %#x", saKey)})}
}

func newStorageSite(t *testing.T) site {
	s := newRailSite(t, everyone+storageRule)
	s.join(sa.DefaultPKey, "gpu1-0", "gpu2-0", "oss1-0")
	s.join(storage, "gpu1-0", "gpu2-0", "oss1-0", "oss1-1")
	return s
}

// savedWhole is saved, with every membership and join.
func (s site) savedWhole() *subnet.Model {
	node, err := ibsim.Attach(s.Socket, "mgmt")
	must(s, err)
	defer node.Close()
	origin, err := query.Choose(ibsim.Host{Node: node}, config.Default(), mcast.PortID{}, 0)
	must(s, err)
	snapshot, err := live.Read(s.Context(), origin, config.Default(), live.Options{Needs: subnet.Everything})
	must(s, err)
	return subnet.NewModel(snapshot)
}

func (s site) repartition(partitions string) {
	s.SetPartitions(partitions)
	s.SM.Sweep()
}

// both asks from mgmt without the key and with it, and requires the same verdict.
func (s site) both(q pair.Question, verdict string, phrases ...string) (said string) {
	s.Helper()
	for _, keyed := range []bool{false, true} {
		r := s.ask(view{node: "mgmt", keyed: keyed}, q)
		want(s, r, verdict, phrases...)
		said += strings.Join(strings.Fields(textOf(s, r)), " ")
	}
	return said
}

func (s site) question(ends string, pkey sa.PKey) pair.Question {
	q := question(s, ends)
	q.PKey = pkey
	return q
}

func expectFile(t *testing.T, content string) *expectfile.File {
	file, err := expectfile.Parse("expect.toml", strings.NewReader(content))
	must(t, err)
	return file
}

func wantNoEdit(t *testing.T, said string) {
	t.Helper()
	if strings.Contains(said, "--add") {
		t.Errorf("it offers an edit: %s", said)
	}
}

func TestHealthyHostsOfSeveralRails(t *testing.T) {
	s := newStorageSite(t)
	logged := s.SM.Log()
	s.both(s.question("gpu1 oss1", 0), "OK ok")
	s.both(s.question("gpu1 oss1", storage), "OK ok")
	if added := strings.TrimPrefix(s.SM.Log(), logged); added != "" {
		t.Errorf("OpenSM logged:\n%s", added)
	}
	wantNoEdit(t, s.both(s.question("gpu1 gpu2", 0), "OK ok", "not used for IP between the two: 0x8010"))
}

func TestPortThatMayBeDownComesBeforeTheMembership(t *testing.T) {
	s := newStorageSite(t)
	before := s.savedWhole()
	s.Unplug("gpu1-0")
	s.awaitGone(gpu1Rail0)

	s.both(s.question("gpu1 oss1", 0), "CRITICAL not_joined", "cannot reach oss1: gpu1 mlx5_0 may be down")
	q := s.question("gpu1 oss1", storage)
	wantNoEdit(t, s.both(q, "CRITICAL no_shared_partition", "cannot reach oss1: gpu1 mlx5_0 may be down", "gpu1:mlx5_1"))
	q.Since = before
	wantNoEdit(t, s.both(q, "CRITICAL absent", "gpu1 mlx5_0 port 1 is gone from leaf0 port 4"))
	q.Since = nil
	q.Expect = expectFile(t, "[[partition]]\npkey = 0x8010\nfull = 'oss1,mgmt'\nlimited = 'gpu[1-2]:mlx5_0'\nipoib = 'hosts'")
	wantNoEdit(t, s.both(q, "CRITICAL absent", "gpu1 mlx5_0, which the expect file puts in partition 0x8010, is not on the fabric"))

	s.both(s.question("gpu1:mlx5_0 oss1", storage), "CRITICAL absent", "gpu1:mlx5_0 is not on the fabric; that host has only mlx5_1")
	s.both(s.question("gpu1:HCA-1 oss1", storage), "UNKNOWN unknown", "names of another kind")
	s.both(s.question("gpu1:mlx5_1 oss1", storage), "CRITICAL no_shared_partition", fmt.Sprintf("--add %v=limited", gpu1Rail1))
}

func TestHostOfSeveralPortsGetsNoEditForAGuessedOne(t *testing.T) {
	s := newRailSite(t, everyone+strings.Replace(storageRule, gpu1Rail0.String(), "SELF", 1))
	s.join(storage, "oss1-0", "oss1-1")
	q := s.question("gpu1 oss1", storage)
	wantNoEdit(t, s.both(q, "CRITICAL no_shared_partition", "oss1: a port of gpu1 may be down or new", "HOST:ADAPTER"))
	q.Expect = expectFile(t, "[[partition]]\npkey = 0x8010\nfull = 'oss1'\nlimited = 'gpu1:mlx5_1'\nipoib = 'hosts'")
	s.both(q, "CRITICAL no_shared_partition", fmt.Sprintf("--add %v=limited", gpu1Rail1))
}

func TestReplacedAdapter(t *testing.T) {
	const oldGUID sa.GUID = 0xdead01
	s := newStorageSite(t)
	before := s.savedWhole().Snapshot
	for _, port := range before.Ports {
		if port.GUID == gpu1Rail0 {
			port.GUID, port.NodeGUID = oldGUID, oldGUID-1
		}
	}
	for _, p := range before.Partitions {
		for i := range p.Members {
			if p.Members[i].GUID == gpu1Rail0 {
				p.Members[i].GUID = oldGUID
			}
		}
	}
	s.repartition(everyone + strings.Replace(storageRule, gpu1Rail0.String(), oldGUID.String(), 1))
	s.RestartSM()
	s.join(storage, "oss1-0", "oss1-1")

	q := s.question("gpu1 oss1", storage)
	q.Since = subnet.NewModel(before)
	s.both(q, "CRITICAL no_shared_partition", "gpu1 has a new adapter in the place of "+oldGUID.String(),
		fmt.Sprintf("--add %v=limited", gpu1Rail0))
}

func TestOnePortOfAServerFails(t *testing.T) {
	s := newStorageSite(t)
	for _, limited := range []sa.GUID{oss1Rail0, oss1Rail1} {
		s.repartition(everyone + strings.Replace(storageRule, limited.String()+"=full", limited.String()+"=limited", 1))
		for _, pkey := range []sa.PKey{0, storage} {
			said := s.both(s.question("gpu1 oss1", pkey), "WARNING ok", "are both limited members of partition 0x8010", "--add "+limited.String())
			if strings.Contains(said, gpu1Rail0.String()) {
				t.Errorf("it offers to make the client a full member: %s", said)
			}
		}
	}
	s.repartition(everyone + storageRule)
	s.Leave("oss1-1", storage)
	s.both(s.question("gpu1 oss1", 0), "WARNING ok", "oss1 mlx5_1 has not joined the broadcast group of 0x8010")
	if r := s.reach("mgmt", "gpu1 oss1"); len(r.Findings) != 1 || r.Findings[0].Code != "port_fails" {
		t.Errorf("the findings are %+v", r.Findings)
	}

	q := s.question("gpu1 oss1", storage)
	q.Expect = expectFile(t, "[[partition]]\npkey = 0x8010\nfull = 'oss1'\nlimited = 'gpu1:mlx5_0'\nipoib = 'hosts'")
	s.both(q, "OK ok", "nothing says that they should be: mlx5_1")
}

func TestRailThatHasGone(t *testing.T) {
	s := newStorageSite(t)
	q := s.question("gpu1 gpu2", 0)
	q.Since = s.savedWhole()
	s.Unplug("gpu2-1")
	s.awaitGone(gpu2Rail1)
	s.both(q, "WARNING ok", "but gpu2 mlx5_1 port 1 is gone from leaf0 port 7")

	q = pair.Question{From: q.From, To: q.To, Expect: expectFile(t, "[[hosts]]\nnames = 'gpu[1-2]'\nports = 2")}
	s.both(q, "WARNING ok", "gpu2 has only 1 of the 2 ports")

	// That rail has no part in the storage partition.
	since := s.question("gpu2 oss1", storage)
	s.Replug("gpu2-1")
	s.SM.Sweep()
	since.Since = s.savedWhole()
	s.Unplug("gpu2-1")
	s.awaitGone(gpu2Rail1)
	s.both(since, "OK ok", "Note: gpu2 mlx5_1 port 1 is gone")
}

func TestLikeHostsAreEachOthersMeasure(t *testing.T) {
	s := newRailSite(t, everyone)
	s.join(sa.DefaultPKey, "gpu1-0", "gpu2-0")
	s.both(s.question("gpu1 gpu2", 0), "OK ok")
	s.join(sa.DefaultPKey, "gpu1-1")
	s.both(s.question("gpu1 gpu2", 0), "WARNING ok", "gpu2 mlx5_1 has not joined")
	s.both(s.question("gpu1:mlx5_0 gpu2:mlx5_0/1", 0), "OK ok")
}

func tenantRules(flags string) string {
	return fmt.Sprintf("a=0x21,%s : %v=full, %v=full, %v=full;\nb=0x22,%[1]s : %[2]v=full, %[5]v=full, %[6]v=full;\n",
		flags, mgmt, gpu1Rail0, gpu1Rail1, gpu2Rail0, gpu2Rail1)
}

func TestNoHintJoinsTwoTenants(t *testing.T) {
	s := newRailSite(t, closedDefault+tenantRules("ipoib")+storageRule)
	s.join(sa.DefaultPKey, "mgmt", "gpu1-0", "gpu2-0", "oss1-0")
	s.join(0x8021, "mgmt", "gpu1-0", "gpu1-1")
	s.join(0x8022, "mgmt", "gpu2-0", "gpu2-1")
	s.join(storage, "gpu1-0", "gpu2-0", "oss1-0", "oss1-1")
	file := expectFile(t, "shared = 'mgmt,oss1'\n[[partition]]\npkey = 0x8021\nfull = 'gpu1,mgmt'\ntenant = 'a'\nipoib = 'ports'\n"+
		"[[partition]]\npkey = 0x8022\nfull = 'gpu2,mgmt'\ntenant = 'b'\nipoib = 'ports'")
	for _, ends := range []string{"gpu1 gpu2", "gpu1:mlx5_0 gpu2:mlx5_0", "gpu2:mlx5_1 gpu1:mlx5_1", "gpu1:mlx5_1 oss1:mlx5_1"} {
		for _, pkey := range []sa.PKey{0, sa.DefaultPKey, 0x8021, 0x8022, storage, 0x8099} {
			for _, expected := range []*expectfile.File{nil, file} {
				q := s.question(ends, pkey)
				q.Expect = expected
				for _, v := range []view{{node: "mgmt"}, {node: "mgmt", keyed: true}, {node: "sm"}, {node: "gpu1-0"}} {
					r := s.ask(v, q)
					if r.Reason == mcast.OK {
						t.Errorf("%s can talk: %s", ends, textOf(t, r))
					}
					wantNoEdit(t, textOf(t, r))
				}
			}
		}
	}
	// A host that serves both tenants is no reason for an alarm.
	wantNoEdit(t, s.both(s.question("gpu1:mlx5_0 mgmt", 0), "WARNING ok", "mgmt has not joined the broadcast group of 0x8010"))
	s.join(storage, "mgmt")
	s.both(s.question("gpu1:mlx5_0 mgmt", 0), "OK ok")
}

func TestRDMAUsesSlot0AndNoGroup(t *testing.T) {
	rule := func(flags string, ports ...sa.GUID) string {
		members := mgmt.String() + "=full"
		for _, port := range ports {
			members += fmt.Sprintf(", %v=full", port)
		}
		return fmt.Sprintf("a=0x21%s : %s;\n", flags, members)
	}
	s := newRailSite(t, closedDefault+rule(",indx0", gpu1Rail0, gpu1Rail1, gpu2Rail0, gpu2Rail1)+
		fmt.Sprintf("b=0x22 : %v=full, %v=full;", gpu1Rail0, oss1Rail0))
	s.both(s.question("gpu1 gpu2", 0x8021), "CRITICAL no_group", "RDMA has a path in 0x8021", "--rdma")

	keyed := view{node: "mgmt", keyed: true}
	q := s.question("gpu1 gpu2", 0)
	q.RDMA = true
	want(t, s.ask(view{node: "mgmt"}, q), "UNKNOWN unknown", "slot 0", "sa.key_file")
	want(t, s.ask(keyed, q), "OK ok", "by RDMA in partition 0x8021; no traffic was sent", "both have 0x8021 in slot 0")

	other := s.question("gpu1 oss1", 0)
	other.RDMA = true
	want(t, s.ask(keyed, other), "CRITICAL slot0_differs", "gpu1 mlx5_0 has 0x8021 in slot 0, and not 0x8022")

	s.repartition(closedDefault + rule(",indx0", gpu1Rail0, gpu1Rail1, gpu2Rail0))
	want(t, s.ask(keyed, q), "WARNING ok", "gpu2 mlx5_1 is not a member of partition 0x8021")
}

func TestExpectFileSaysWhoIsMeantToTalk(t *testing.T) {
	rules := closedDefault + tenantRules("ipoib,indx0") + storageRule
	s := newRailSite(t, rules)
	s.join(sa.DefaultPKey, "gpu1-0", "gpu2-0", "oss1-0")
	file := expectFile(t, "shared = 'mgmt,oss1'\n"+
		"[[partition]]\npkey = 0x8021\nfull = 'gpu1,mgmt'\ntenant = 'acme'\nslot0 = true\nipoib = 'none'\n"+
		"[[partition]]\npkey = 0x8022\nfull = 'gpu2,mgmt'\ntenant = 'beta'\nslot0 = true\nipoib = 'none'\n"+
		"[[partition]]\npkey = 0x8010\nfull = 'oss1,mgmt'\nlimited = 'gpu[1-2]:mlx5_0'\nipoib = 'none'")
	ask := func(ends string, rdma bool) *Report {
		q := s.question(ends, 0)
		q.Expect, q.RDMA = file, rdma
		return s.ask(view{node: "mgmt", keyed: true}, q)
	}
	want(t, ask("gpu1 gpu2", false), "CRITICAL both_limited", "different tenants, acme and beta, which the expect file keeps apart")
	want(t, ask("gpu2 oss1", false), "CRITICAL not_joined", "asks for no IPoIB in 0x8010", "RDMA has a path in 0x8010")
	want(t, ask("gpu2 oss1", true), "CRITICAL slot0_differs", "the expect file wants that P_Key in slot 0")

	s.repartition(rules + fmt.Sprintf("b=0x22 : %v=full;", gpu1Rail1))
	r := ask("gpu1 gpu2", true)
	want(t, r, "CRITICAL slot0_differs", "and yet have a path in 0x8022", "that is a leak")
	if strings.Contains(r.Hint, "library") {
		t.Errorf("it advises using the leak: %s", r.Hint)
	}
	s.join(0x8022, "gpu1-1", "gpu2-0", "gpu2-1")
	want(t, ask("gpu1 gpu2", false), "WARNING ok", "but they belong to different tenants", "that is a leak")
}
