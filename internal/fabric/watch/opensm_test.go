package watch

import (
	"encoding/binary"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/sim/ibsim"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// enhancedTrust drops every table that is asked for without a key, as NVIDIA's SM can.
type enhancedTrust struct {
	query.Host
	sa.Transport
}

func (e enhancedTrust) Dial(id mcast.PortID) (_ sa.Transport, err error) {
	e.Transport, err = e.Host.Dial(id)
	return e, err
}

func (e enhancedTrust) Send(to sa.Address, mad *sa.MAD, timeout time.Duration) error {
	if sa.Method(mad[3]) == sa.MethodGetTable && binary.BigEndian.Uint64(mad[36:]) == 0 {
		return nil
	}
	return e.Transport.Send(to, mad, timeout)
}

func TestWhatOnlyTheKeyShowsNeedsAuthentication(t *testing.T) {
	f := lab.Start(t, lab.Spec{Hosts: []lab.Host{{Name: "node1", Link: "4xEDR"}}})
	d := newDaemon(t, func() (query.Host, func(), error) {
		node, err := ibsim.Attach(f.Socket, "node1")
		return enhancedTrust{Host: ibsim.Host{Node: node}}, func() { node.Close() }, err
	})
	d.start(lab.KeyConfig(t, 1) + "retries = 0\n" + named + "interval = '1s'")
	lab.Eventually(t, "a whole audit", func() bool { return strings.Contains(d.series(), `audit{state="complete"} 1`) })
	d.want(d.ask(true).Body.String(), "standby")
	if refused := d.ask(false); refused.Code != http.StatusForbidden {
		t.Error(refused)
	}

	// What it remembers stays secret, though it now sees nothing.
	d.reload("[sa]\nretries = 0\n" + named)
	lab.Eventually(t, "an audit without the key", func() bool { return strings.Contains(d.series(), `audit{state="failed"} 1`) })
	if refused := d.ask(false); refused.Code != http.StatusForbidden {
		t.Error(refused)
	}
}

// A site is a real OpenSM's cluster of two racks with two rails. The watcher runs on node1.
type site struct {
	*daemon
	*lab.Fabric
	*lab.Cluster
}

func newSite(t *testing.T, change func(*lab.Cluster) (partitions string)) *site {
	s := &site{Cluster: lab.Rails{Hosts: 4, Rails: 2, HostsPerRack: 2, Servers: []string{"node1", "oss1"}}.Build()}
	partitions := change(s.Cluster)
	s.Fabric = lab.Start(t, lab.Spec{Net: s.Net(), Partitions: partitions})
	s.daemon = newDaemon(t, func() (query.Host, func(), error) {
		node, err := ibsim.Attach(s.Socket, "node1-0")
		return ibsim.Host{Node: node}, func() { node.Close() }, err
	})
	return s
}

// await waits for some series, as want takes them.
func (s *site) await(phrases ...string) {
	s.Helper()
	var series string
	defer func() {
		if s.Failed() {
			s.Log(series)
		}
	}()
	lab.Eventually(s.T, fmt.Sprint(phrases), func() bool {
		series = s.series()
		return !slices.ContainsFunc(phrases, func(phrase string) bool {
			words, unwanted := strings.CutPrefix(phrase, "!")
			return strings.Contains(series, words) == unwanted
		})
	})
}

const everySecond = "retries = 10\n" + named + "interval = '1s'\n"

func TestWithoutTheKeyItFindsTheServerThatIsTooSlowForItsPartition(t *testing.T) {
	t.Parallel()
	s := newSite(t, func(c *lab.Cluster) string {
		c.Adapter("oss1", 0).Link = "4xQDR"
		c.Adapter("gpu004", 1).Link = "4xQDR" // as slow, but no member
		return "Default=0x7fff,ipoib : ALL=full;\nst=0x10,ipoib,rate=16 : " + lab.Members(c.AdaptersOf("node1", "oss1"), "full") + ";"
	})
	s.start("[sa]\n" + everySecond)
	s.await(`cannot_join_host{host="oss1",pkey="0x8010",reason="port_too_slow"} 1`, `!cannot_join_host{host="gpu004"`)

	// The port that is no member has cost one line in the SM's log, and is not asked about again.
	s.reload("[sa]\n" + everySecond)
	audits := s.opened.Load()
	lab.Eventually(t, "another audit", func() bool { return s.opened.Load() > audits+1 })
	if lines := strings.Count(s.SM.Log(), "ERR 1F1A"); lines != 1 {
		t.Errorf("OpenSM has logged %d misses", lines)
	}
}

func TestWithoutTheKeyItAsksWhatAReplacementLacks(t *testing.T) {
	t.Parallel()
	s := newSite(t, func(c *lab.Cluster) string {
		return "Default=0x7fff,ipoib : ALL=full;\nst=0x10,ipoib : " + lab.Members(c.AdaptersOf("node1", "oss1"), "full") + ";"
	})
	s.Join(0x8010, s.Adapter("oss1", 0))
	s.start("[sa]\n" + everySecond)
	s.await(`group_members{pkey="0x8010"} 1`)
	s.Unplug("oss1-0")
	s.SM.Sweep()
	s.await(`ports_gone{switch="leaf0"} 1`)
	s.Console(`Guid "oss1-0" 0x9900`)
	s.Console(`Guid "oss1-0"[1] 0x9901`)
	s.Replug("oss1-0")
	s.SM.Sweep()
	s.await(`changes_total{kind="port_replaced"} 1`, "!ports_gone")
	s.want(s.news(), "oss1 mlx5_0 was replaced at leaf0 port 4", "it lost membership of 0x8010")
}

func TestWithoutTheKeyAHealthyFabricIsLimitedButNotPartial(t *testing.T) {
	t.Parallel()
	s := newSite(t, func(c *lab.Cluster) string {
		servers, clients := lab.Members(c.AdaptersOf("node1", "oss1"), "full"), lab.Members(c.AdaptersOf("gpu001"), "limited")
		return "Default=0x7fff : ALL=limited, SELF=full, " + servers + ";\nst=0x10,ipoib : " + servers + "," + clients + ";\n" +
			"other=0x21 : " + lab.Members(c.AdaptersOf("gpu002"), "full") + ";"
	})
	s.Join(0x8010, s.AdaptersOf("node1", "oss1", "gpu001")...)
	s.start("[sa]\n" + everySecond + s.file("expect_file", `
		[[partition]]
		pkey = 0xffff
		full = "sm,node1,oss1"
		ipoib = "none"
		[[partition]]
		pkey = 0x8010
		full = "node1,oss1"
		limited = "gpu001"
		ipoib = "hosts"
		[[partition]]
		pkey = 0x8021
		full = "gpu002"
		ipoib = "none"`))
	s.await("last_audit")
	s.want(s.series(), `audit{state="limited"} 1`, `unjudged{code="unexpected_member"`, "!unmet")
	s.want(s.SM.Log(), "!ERR 1F1A")
}

func TestARetiredRackIsNotGoneButADeadSpineIs(t *testing.T) {
	t.Parallel()
	s := newSite(t, func(*lab.Cluster) string { return "Default=0x7fff,ipoib : ALL=full;" })
	config := func(hosts string) string {
		return "[sa]\n" + everySecond + s.file("expect_file", hostsEntry(hosts, "ports = 2"))
	}
	s.start(config("gpu[001-004]"))
	s.await(`audit{state="complete"} 1`)
	for _, name := range []string{"leaf2-0", "leaf2-1"} {
		s.Console(fmt.Sprintf("Unlink %q", name))
	}
	s.SM.Sweep()
	s.await(`switch_gone{switch="leaf2-0"} 2`, `unmet{code="absent",pkey=""} 2`, `cut_off_host{host="gpu003",switch="leaf2-1"} 1`)
	s.Console(`Unlink "spine2"`)
	s.SM.Sweep()
	s.await(`switch_gone{switch="spine2"} 0`)

	s.reload(config("gpu[001-002]"))
	s.await("!unmet", "!ports_gone", "!cut_off_host", `!switch_gone{switch="leaf`, `switch_gone{switch="spine2"} 0`)
}

func TestAHungAdapterHidesNoLostCable(t *testing.T) {
	t.Parallel()
	s := newSite(t, func(*lab.Cluster) string { return "Default=0x7fff,ipoib : ALL=full;" })
	s.start("[sa]\n" + everySecond)
	s.await(`audit{state="complete"} 1`)
	s.Console(`Error "gpu001-0"[1] 100`)
	s.Console(`Unlink "spine1"[3]`)
	s.SM.Sweep()
	s.await(`changes_total{kind="link_changed"} 1`, `host_ports_lost{host="gpu001"} 1`)
	s.want(s.page(), "and spine1 port 3 is gone", `"silent_ports":[{"node":"leaf1-0"`)
}

func TestALeakIsCountedForAllButNamedOnlyToTheTrusted(t *testing.T) {
	t.Parallel()
	conf := func(c *lab.Cluster, acme ...string) string {
		return "Default=0x7fff,ipoib : ALL=limited, SELF=full, " + lab.Members(c.AdaptersOf("node1"), "full") + ";\n" +
			"acme=0x21 : " + lab.Members(c.AdaptersOf(acme...), "full") + ";"
	}
	s := newSite(t, func(c *lab.Cluster) string { return conf(c, "gpu001", "gpu002") })
	file := "shared = 'node1'\n[[partition]]\npkey = 0x8021\nfull = 'gpu[001-002]'\ntenant = 'acme'\nipoib = 'none'\n"
	s.start(lab.KeyConfig(t, 1) + everySecond + "expect_hosts = 'gpu001'\n" + s.file("expect_file", file))
	s.await(`unmet{code="isolation_unprotected"`, `!code="not_isolated"`)

	s.SetPartitions(conf(s.Cluster, "gpu001", "gpu003"))
	s.SM.Sweep()
	s.await(`unmet{code="not_isolated",pkey="0x8021"}`, `unmet_host{code="not_in_partition",host="gpu002",pkey=""} 1`,
		`changes_total{kind="membership_changed"} 2`)
	s.want(s.series(), `!host="gpu003",pkey`, `!unmet_host{code="not_isolated"`)
	s.want(s.news(), "unmet=not_isolated pkey=0x8021")
	s.want(s.ask(true).Body.String(), "acme", "gpu003 gained membership of 0x8021", "in_other_partition", "!withheld")
	s.want(s.page(), `"severity":"CRITICAL"`, `"withheld":true`, `"changes_left_out":2`, `!"unmet":[]`, `!"changes":[]`,
		"!8021", "!also in a partition", "!isolation_limits", "!acme", "!gpu002 lacks", "!gpu003 has", "!M_Key", "!default key")

	s.SetPartitions(conf(s.Cluster, "gpu001", "gpu002"))
	s.SM.Sweep()
	s.await(`!code="not_isolated"`, `!code="not_in_partition"`)
	s.want(s.news(), " met=not_isolated pkey=0x8021")
}
