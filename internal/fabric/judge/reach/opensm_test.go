package reach

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/read/trace"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/sim/ibsim"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// The port GUIDs of a site's hosts.
const (
	mgmt sa.GUID = (iota+1)<<12 + 1
	gpu017
	oss01

	storage sa.PKey = 0x8010
)

const (
	everyone       = "Default=0x7fff,ipoib : ALL=full;\n"
	fourPartitions = everyone + "a=0x1,ipoib : ALL=full;\nb=0x2,ipoib : ALL=full;\nc=0x3,ipoib : ALL=limited, SELF=full;"
)

var fourPKeys = []sa.PKey{sa.DefaultPKey, 0x8001, 0x8002, 0x8003}

// A site is a small fabric under a real OpenSM. Its oss01 is on the second leaf.
type site struct {
	testing.TB
	*lab.Fabric
}

func newSite(tb testing.TB, partitions, options string, more ...lab.Host) site {
	if testing.Short() {
		tb.Skip("needs OpenSM")
	}
	hosts := []lab.Host{{Name: "mgmt", Link: "4xEDR", GUID: mgmt - 1}, {Name: "gpu017", Link: "4xEDR", GUID: gpu017 - 1, Description: "gpu017 mlx5_0"}}
	for i := range 28 {
		hosts = append(hosts, lab.Host{Name: fmt.Sprint("cpu", i), Link: "4xEDR", GUID: sa.GUID(i+1) << 32})
	}
	hosts = append(hosts, lab.Host{Name: "oss01", Link: "4xEDR", GUID: oss01 - 1, Description: "oss01.example.org HCA-1"})
	return site{tb, lab.Start(tb, lab.Spec{Hosts: append(hosts, more...), Partitions: partitions, Options: fmt.Sprintf("sa_key %#x\n%s", saKey, options)})}
}

func (s site) join(pkey sa.PKey, nodes ...string) {
	s.Helper()
	for _, node := range nodes {
		c := s.Dial(node)
		_, err := c.Set(s.Context(), c.Call, c.JoinRecord(c.Port.GID.GUID(), pkey), lab.JoinMask)
		c.Close()
		must(s, err)
	}
}

// question reads "TO" or "FROM TO".
func question(tb testing.TB, ends string) (q pair.Question) {
	for _, word := range strings.Fields(ends) {
		name, err := pair.ParseName(word)
		must(tb, err)
		q.From, q.To = q.To, name
	}
	return q
}

func (s site) reach(node, ends string) *Report {
	s.Helper()
	return s.ask(view{node: node}, question(s, ends))
}

func (s site) ask(v view, q pair.Question) *Report {
	s.Helper()
	r, _ := ask(s, s.Fabric, v, q)
	return r
}

// saved returns the fabric as `fabric --save` would keep it.
func (s site) saved() *subnet.Model {
	node, err := ibsim.Attach(s.Socket, "mgmt")
	must(s, err)
	defer node.Close()
	origin, err := query.Choose(ibsim.Host{Node: node}, config.Default(), mcast.PortID{}, 0)
	must(s, err)
	conn, err := query.Dial(origin, config.Default())
	must(s, err)
	defer conn.Close()
	snapshot, err := live.ReadTopology(s.Context(), conn)
	must(s, err)
	return subnet.NewModel(snapshot)
}

func (s site) awaitGone(guid sa.GUID) {
	lab.Eventually(s, "the SM to see the port go", func() bool { return s.saved().Shows(subnet.SomePorts) && s.saved().Port(guid) == nil })
}

func TestNamesAsPeopleTypeThem(t *testing.T) {
	s := newSite(t, everyone, "", lab.Host{Name: "nfs", Link: "4xEDR", Description: "nfs-ib mlx5_0"})
	s.join(sa.DefaultPKey, "gpu017", "oss01", "nfs")
	for _, to := range []string{"oss01", "OSS01.", "oss01-ib", "oss01ib0", "ib-oss01", "oss01.ib.example.org", "0x3001", "0x3000", "0000:0000:0000:3001", "nfs"} {
		want(t, s.reach("gpu017", to), "OK ok", "no ping was sent", "leaf0 in 4 out 33 12xHDR spine0 in 1 out 2 12xHDR leaf1 in 33")
	}
	want(t, s.reach("mgmt", "gpu017 oos01"), "CRITICAL absent", "oos01 is not on the fabric", "the nearest one is oss01")
	want(t, s.reach("mgmt", "gpu17 oss01"), "CRITICAL absent", "gpu17 is not on the fabric", "the nearest one is gpu017")
	want(t, s.reach("mgmt", "0xdead"), "CRITICAL absent", "port 0x000000000000dead is not on the fabric")
	want(t, s.reach("mgmt", "leaf1"), "UNKNOWN unknown", "leaf1 is a switch, not a host")
	want(t, s.reach("mgmt", "192.0.2.1"), "UNKNOWN unknown", "no host name is known for 192.0.2.1")
}

func TestPeerThatHasGone(t *testing.T) {
	s := newSite(t, everyone, "")
	q := question(t, "oss01")
	q.Since = s.saved()
	s.Unplug("oss01")
	s.awaitGone(oss01)
	want(t, s.reach("gpu017", "oss01"), "CRITICAL absent", "oss01 is not on the fabric", "--since")
	want(t, s.ask(view{node: "gpu017"}, q), "CRITICAL absent", "it was on leaf1 port 1", "look at its power and its cable")
	want(t, s.ask(view{node: "gpu017", dialect: "enhanced trust"}, q), "CRITICAL absent", "it was on leaf1 port 1")
	want(t, s.ask(view{node: "gpu017"}, pair.Question{To: pair.Name{GUID: oss01}, Since: q.Since}), "CRITICAL absent", "it was on leaf1 port 1")
	want(t, s.reach("oss01", "gpu017"), "CRITICAL absent", "this host's port ibsim0/1 is down")

	s.Console(`Unlink "leaf1"[33]`)
	lab.Eventually(t, "the SM to see the switch go", func() bool { return s.saved().Count(subnet.Switch) == 2 })
	want(t, s.ask(view{node: "gpu017"}, q), "CRITICAL absent", "its switch leaf1 is gone too")
}

func TestPeerThatHasLostOneAdapter(t *testing.T) {
	s := newSite(t, everyone, "", lab.Host{Name: "spare", Link: "4xEDR", Description: "oss01 HCA-2"})
	s.join(sa.DefaultPKey, "gpu017", "oss01")
	q := question(t, "oss01")
	q.Since = s.saved()
	s.Unplug("oss01")
	s.awaitGone(oss01)
	want(t, s.ask(view{node: "gpu017"}, q), "CRITICAL absent", "oss01.example.org HCA-1 port 1 is gone from leaf1 port 1")
}

func TestHostWithoutANameIsNotCalledAbsent(t *testing.T) {
	s := newSite(t, everyone, "", lab.Host{Name: "nas", Link: "4xEDR", GUID: 0x9000, Description: "MT4123 ConnectX6 Mellanox Technologies"})
	s.join(sa.DefaultPKey, "gpu017", "nas")
	want(t, s.reach("gpu017", "nas"), "UNKNOWN unknown", "1 port that names no host, such as 0x0000000000009001")
	want(t, s.reach("gpu017", "0x9001"), "OK ok")

	q := question(t, "nas")
	q.Since = subnet.NewModel(&subnet.Snapshot{Ports: []*subnet.Port{{End: subnet.End{Node: "nas mlx5_0"}, GUID: 0x9001}}})
	want(t, s.ask(view{node: "gpu017"}, q), "OK ok")
}

func TestNameThatSeveralAdaptersHave(t *testing.T) {
	s := newSite(t, everyone, "", lab.Host{Name: "clone", Link: "4xEDR", Description: "gpu017 mlx5_0"})
	s.join(sa.DefaultPKey, "clone", "oss01")
	want(t, s.reach("oss01", "gpu017"), "OK ok", `several adapters call themselves "gpu017 mlx5_0"`)
}

// The asking port is no witness in a partition that it is not in, but the SM's may be.
func TestThirdHostOutsideThePartition(t *testing.T) {
	s := newSite(t, everyone+fmt.Sprintf("st=0x10,ipoib : SELF=full, %v=limited, %v=limited;", gpu017, oss01), "")
	ask := func(ends string) *Report {
		q := question(t, ends)
		q.PKey = storage
		return s.ask(view{node: "mgmt"}, q)
	}
	want(t, ask("gpu017 oss01"), "CRITICAL both_limited")
	want(t, ask("gpu017 cpu0"), "CRITICAL no_shared_partition", "cpu0 is not a member")
	want(t, ask("gpu017 sm"), "UNKNOWN unknown", "this host is not in partition 0x8010", "ask on gpu017")
}

// How many requests it takes does not depend on the size of the fabric.
func TestHostsOfEightRailsTakeFewRequests(t *testing.T) {
	var rails []lab.Host
	for n := range 16 {
		rails = append(rails, lab.Host{Name: fmt.Sprint("rail", n), Link: "4xEDR", Description: fmt.Sprintf("gpu%d mlx5_%d", n/8, n%8)})
	}
	s := newSite(t, fourPartitions, "", rails...)
	for _, pkey := range fourPKeys {
		s.join(pkey, "rail7", "rail15")
	}
	r, requests := ask(t, s.Fabric, view{node: "sm"}, question(t, "gpu0 gpu1"))
	want(t, r, "OK ok", "not used for IP between the two: 0x8003", "gpu0 mlx5_7 port 1 and gpu1 mlx5_7 port 1",
		"gpu0 has ports that are not in the group of 0xffff, and nothing says that they should be: mlx5_[0-6]")
	if requests >= 50 {
		t.Errorf("that took %d requests", requests)
	}
}

func TestLimitedMemberCannotTellHiddenFromAbsent(t *testing.T) {
	s := newSite(t, fmt.Sprintf("Default=0x7fff,ipoib : ALL=limited, SELF=full, %v=full;", mgmt), "")
	s.join(sa.DefaultPKey, "mgmt", "gpu017", "oss01")
	for _, to := range []string{"oss01", "nobody"} {
		want(t, s.reach("gpu017", to), "UNKNOWN unknown", to+" is hidden or absent", "such as sm: `ipoib-agent reach 0x0000000000002001 "+to+"`")
	}
	want(t, s.reach("sm", "0x2001 oss01"), "CRITICAL both_limited", "--add 0x0000000000002001 --diff", "--add 0x0000000000003001 --diff")
	want(t, s.reach("gpu017", "0x3001"), "CRITICAL both_limited")
	want(t, s.reach("cpu1", "0x2001 0x3001"), "UNKNOWN unknown", "may not see all")

	want(t, s.reach("gpu017", "mgmt"), "OK ok", "the links on the way were not checked")
	// The SA hides the cable of a port that has only limited P_Keys. The switches' tables show it.
	want(t, s.reach("mgmt", "oss01"), "OK ok", "leaf1 in 33 out 1 4xEDR")
}

func TestOnePartitionWorksAndAnotherDoesNot(t *testing.T) {
	s := newSite(t, everyone+fmt.Sprintf("st=0x10,ipoib : %v=full, %v=full;\nidle=0x20,ipoib : ALL=full;", mgmt, oss01), "")
	s.join(sa.DefaultPKey, "gpu017", "oss01")
	s.join(storage, "oss01")
	r := s.reach("mgmt", "gpu017 oss01")
	want(t, r, "WARNING ok", "not used for IP between the two: 0x8020", "--add 0x0000000000002001=limited")
	if want := "WARNING: gpu017 can reach oss01 in partition 0xffff, but not in 0x8010: gpu017 is not a member of partition 0x8010; no ping was sent"; r.Summary != want {
		t.Errorf("the first line is %q", r.Summary)
	}

	q := question(t, "oss01")
	q.PKey = storage
	want(t, s.ask(view{node: "gpu017"}, q), "CRITICAL no_shared_partition", "this host is not a member of partition 0x8010")
}

func TestDegradedLinksOnTheWay(t *testing.T) {
	s := newSite(t, "Default=0x7fff,ipoib,rate=7 : ALL=full;", "force_link_width 0")
	// In ibsim, whatever the SM writes to the other end trains the link anew.
	withOneLane := func(lid uint16, port int, ends string) (r *Report) {
		lab.Eventually(t, "the SM to see a link of one lane", func() bool {
			s.Run("standby", "ibportstate", fmt.Sprint(lid), fmt.Sprint(port), "width", "1")
			s.SM.Signal(syscall.SIGHUP)
			r = s.reach("mgmt", ends)
			return r.Severity != finding.OK
		})
		return r
	}
	s.join(sa.DefaultPKey, "gpu017", "oss01", "cpu0")
	fabric := s.saved()
	want(t, withOneLane(fabric.Device(fabric.Port(oss01).Peer.NodeGUID).LID, 33, "gpu017 oss01"), "WARNING ok", "the cable from spine0 port 2 to leaf1 port 33 runs at 1xHDR", "1xHDR, degraded")
	want(t, s.reach("mgmt", "gpu017 cpu0"), "OK ok")

	r := withOneLane(fabric.Port(gpu017).LID, 1, "gpu017 cpu0")
	if want(t, r, "CRITICAL port_too_slow", "to leaf0 port 4 runs at 1xEDR"); strings.Contains(r.Hint, "plan") {
		t.Error("it offers to slow the partition for one bad cable")
	}
}

func TestPolicyThatRefusesAPath(t *testing.T) {
	policy := filepath.Join(t.TempDir(), "qos-policy.conf")
	lab.WriteFile(t, policy, fmt.Sprintf(`port-groups
		port-group
			name: storage
			port-guid: %v
		end-port-group
		port-group
			name: gpus
			port-guid: %v
		end-port-group
	end-port-groups
	qos-levels
		qos-level
			name: default
			sl: 0
			mtu-limit: 3
		end-qos-level
		qos-level
			name: elsewhere
			sl: 0
			pkey: 0x99
		end-qos-level
	end-qos-levels
	qos-match-rules
		qos-match-rule
			source: gpus
			destination: storage
			qos-level-name: elsewhere
		end-qos-match-rule
	end-qos-match-rules
	`, oss01, gpu017))
	s := newSite(t, everyone+"st=0x10,ipoib : ALL=full;", "qos TRUE\nqos_policy_file "+policy)
	s.join(storage, "gpu017", "oss01", "cpu0")
	want(t, s.reach("mgmt", "gpu017 oss01"), "CRITICAL no_path", "ERR 1F")
	want(t, s.reach("gpu017", "oss01"), "CRITICAL no_path", "from this host to oss01")
	want(t, s.reach("oss01", "gpu017"), "CRITICAL no_path", "from gpu017 to this host")
	want(t, s.reach("gpu017", "cpu0"), "WARNING ok", "the path carries 1024 bytes, less than the group's 2048")
}

func TestPortThatJoinedUnderAnAlias(t *testing.T) {
	const alias sa.GUID = 0x0014_0500_0000_00aa
	s := newSite(t, everyone, "lmc 1")
	s.join(sa.DefaultPKey, "gpu017")

	// A GUIDInfoRecord has a LID, a block number, padding, and eight GUIDs.
	const attrGUIDInfo, maskLID, maskBlock, maskSecondGUID = 0x30, 1 << 0, 1 << 1, 1 << 5
	request := sa.Message{Method: sa.MethodSet, Attribute: attrGUIDInfo, Mask: maskLID | maskBlock | maskSecondGUID}
	binary.BigEndian.PutUint16(request.Data[0:], s.Port("oss01").LID)
	binary.BigEndian.PutUint64(request.Data[16:], uint64(alias))
	node, err := ibsim.Attach(s.Socket, "oss01")
	must(t, err)
	must(t, node.Write(&ibsim.Packet{DLID: s.Port("oss01").SMLID, DestQP: sa.DefaultQP, SrcQP: sa.DefaultQP, MAD: request.Encode()}))
	_, err = node.Read()
	must(t, errors.Join(err, node.Close()))
	want(t, s.reach("gpu017", "oss01"), "CRITICAL not_joined")

	c := s.Dial("oss01")
	defer c.Close()
	_, err = c.Set(t.Context(), c.Call, c.JoinRecord(alias, sa.DefaultPKey), lab.JoinMask)
	must(t, err)
	for _, to := range []string{"oss01", alias.String()} {
		want(t, s.reach("gpu017", to), "OK ok", "under the alias "+alias.String(), "leaf1 in 33 out 1")
	}
}

func TestWithoutTablesNamesNeedAnotherSource(t *testing.T) {
	s := newSite(t, everyone, "")
	s.join(sa.DefaultPKey, "gpu017", "oss01")
	strict, q := view{node: "gpu017", dialect: "enhanced trust"}, question(t, "oss01")
	want(t, s.ask(strict, q), "UNKNOWN unknown", "cannot be found by its name", "sa.key_file")
	q.Since = s.saved()
	want(t, s.ask(strict, q), "OK ok", "the SA has a path: 100 Gb/s, MTU 2048", "the links on the way were not checked")
}

// Whichever answer is the last before the SA falls silent, no verdict is made up.
func TestSAThatFallsSilent(t *testing.T) {
	s := newSite(t, everyone+"st=0x10,ipoib : ALL=full;", "")
	s.join(storage, "gpu017", "oss01")
	t.Cleanup(func() { delete(dialects, t.Name()) })
	for _, ends := range []string{"gpu017 oss01", "0x2001 0x3001"} {
		_, needed := ask(t, s.Fabric, view{node: "mgmt"}, question(t, ends))
		for answers := range needed {
			left := answers
			dialects[t.Name()] = func(sa.Message, []byte) bool { left--; return left >= 0 }
			r := s.ask(view{node: "mgmt", dialect: t.Name()}, question(t, ends))
			if r.Reason != Unknown && (r.Reason != mcast.OK || answers < needed/2) || r.Reason == mcast.OK && r.Hops == nil && len(r.Notes) == 0 {
				t.Errorf("after %d of %d answers:\n%s", answers, needed, textOf(t, r))
			}
		}
	}
}

func TestManyPartitionsAddFewLinesToTheLog(t *testing.T) {
	partitions := everyone
	for i := range 60 {
		partitions += fmt.Sprintf("t%d=%#x,ipoib : %v=full, %v=full;\n", i, 0x100+i, mgmt, oss01)
	}
	s := newSite(t, partitions, "lmc 2")
	logged := func(verdict string, phrases ...string) int {
		before := strings.Count(s.SM.Log(), "\n")
		want(t, s.reach("mgmt", "gpu017 oss01"), verdict, phrases...)
		return strings.Count(s.SM.Log(), "\n") - before
	}
	s.join(sa.DefaultPKey, "gpu017", "oss01")
	if n := logged("OK ok"); n != 0 {
		t.Errorf("a healthy pair added %d lines", n)
	}
	for i := range 60 {
		s.join(sa.PKey(0x8100+i), "oss01")
	}
	if n := logged("WARNING ok", "and 57 more", "--pkey or --json shows 0x8108"); n == 0 || n > trace.MostLogLines {
		t.Errorf("60 partitions that fail added %d lines", n)
	}
	if last := s.reach("mgmt", "gpu017 oss01").Partitions[60]; !strings.Contains(last.Message, "whether both are in that partition is not known") {
		t.Errorf("of a partition that was not asked about, it says %+v", last)
	}
}

func TestTwoPortsOfOneAdapter(t *testing.T) {
	s := newSite(t, everyone, "", lab.Host{Name: "nfs", Link: "4xEDR", SecondLink: "4xEDR", GUID: 0x9000})
	s.join(sa.DefaultPKey, "gpu017")
	c := s.Dial("nfs")
	defer c.Close()
	_, err := c.Set(t.Context(), c.Call, c.JoinRecord(0x9002, sa.DefaultPKey), lab.JoinMask)
	must(t, err)
	for _, to := range []string{"nfs", "0x9000", "0x9002"} {
		want(t, s.reach("gpu017", to), "OK ok", "nfs port 2", "leaf1 in 33 out 3")
	}
	want(t, s.reach("gpu017", "0x9001"), "CRITICAL not_joined", "nfs port 1")
}
