package audit

import (
	"encoding/binary"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"ipoib-agent/agent"
	"ipoib-agent/config"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/record"
	"ipoib-agent/internal/sim/ibsim"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A relay stands between a port and the real OpenSM, to imitate another driver or SA.
type relay struct {
	agent.Host
	sa.Transport
	send    func(*sa.MAD) (pass bool)
	receive func(*sa.MAD) (pass bool)
}

func (r relay) Dial(id mcast.PortID) (transport sa.Transport, err error) {
	r.Transport, err = r.Host.Dial(id)
	return r, err
}

func (r relay) Send(to sa.Address, mad *sa.MAD, timeout time.Duration) error {
	if r.send != nil && !r.send(mad) {
		return nil
	}
	return r.Transport.Send(to, mad, timeout)
}

func (r relay) Receive(mad *sa.MAD) (int, error) {
	for {
		if n, err := r.Transport.Receive(mad); err != nil || r.receive == nil || r.receive(mad) {
			return n, err
		}
	}
}

func attributeOf(mad *sa.MAD) sa.Attribute { return sa.Attribute(binary.BigEndian.Uint16(mad[16:])) }

// A site is a real OpenSM with 24 ports, of which two are out.
type site struct{ *lab.Fabric }

const truth = "0xffff 22/24 slow:port_too_slow idle:not_joined"

func newSite(t *testing.T, moreRules string) site {
	hosts := []lab.Host{{Name: "slow", Link: "1xQDR"}, {Name: "idle", Link: "4xEDR"}}
	for i := range 20 {
		hosts = append(hosts, lab.Host{Name: fmt.Sprint("n", i), Link: "4xEDR"})
	}
	f := lab.Start(t, lab.Spec{Hosts: hosts, Partitions: "Default=0x7fff,ipoib,rate=7 : ALL=full;" + moreRules})
	for _, h := range append(hosts[2:], lab.Host{Name: "sm"}, lab.Host{Name: "standby"}) {
		c := f.Dial(h.Name)
		if _, err := c.Set(t.Context(), c.Call, c.JoinRecord(c.Port.GID.GUID(), sa.DefaultPKey), lab.JoinMask); err != nil {
			t.Fatal(err)
		}
		c.Close()
	}
	return site{f}
}

func (s site) readBehind(t *testing.T, r relay, settings string) *subnet.Snapshot {
	cfg, err := config.Parse("config.toml", strings.NewReader(settings))
	if err != nil {
		t.Fatal(err)
	}
	node, err := ibsim.Attach(s.Socket, "n0")
	if err != nil {
		t.Fatal(err)
	}
	defer node.Close()
	r.Host = ibsim.Host{Node: node}
	return read(t, r, cfg, live.Options{})
}

func hasKey(mad *sa.MAD) bool { return binary.BigEndian.Uint64(mad[36:]) != 0 }

func TestRestartOfTheSMDuringTheRunListsNobody(t *testing.T) {
	t.Parallel()
	s, gets := newSite(t, ""), 0
	// The timeout is long, so that no request is given up while the SM starts.
	snapshot := s.readBehind(t, relay{send: func(mad *sa.MAD) bool {
		if sa.Method(mad[3]) == sa.MethodGet {
			if gets++; gets == 10 {
				s.RestartSM()
			}
		}
		return true
	}}, "[sa]\nmax_outstanding = 1\ntimeout = '1m'")
	for _, o := range []Options{{}, {ExpectHosts: []string{"n18", "n19", "slow", "off"}}} {
		report := judge(t, snapshot, o)
		want(t, report, finding.Unknown, "", "the subnet manager restarted during the run")
		if list, caveats := hostList(report); list != "" || !strings.Contains(fmt.Sprint(caveats), "restarted") {
			t.Errorf("listed %q, with %q", list, caveats)
		}
	}
}

func TestKeyGetsPastEnhancedTrustWithNoRequestForEachPort(t *testing.T) {
	t.Parallel()
	s, requests := newSite(t, "\nempty=1,ipoib : ALL=full;"), 0
	open := judge(t, s.readBehind(t, relay{}, ""), Options{})
	snapshot := s.readBehind(t, relay{send: func(mad *sa.MAD) bool {
		requests++
		return hasKey(mad) || sa.Method(mad[3]) == sa.MethodGet && attributeOf(mad) == sa.AttrMember
	}}, lab.KeyConfig(t, 1)+"retries = 0")
	closed := judge(t, snapshot, Options{})
	want(t, closed, finding.Critical, outline(open), "2 groups (2 broadcast)", "MTU 2048 (mtu=4)")
	if !snapshot.From.NeedsKey || requests > 23 || len(closed.Notes) > 0 {
		t.Errorf("sent %d requests, and got %+v and %q", requests, snapshot.From, closed.Notes)
	}
}

func TestKeyFollowsNoRedirect(t *testing.T) {
	t.Parallel()
	s, keyed := newSite(t, ""), 0
	ids := map[uint32]bool{}
	var mu sync.Mutex
	snapshot := s.readBehind(t, relay{send: func(mad *sa.MAD) bool {
		mu.Lock()
		defer mu.Unlock()
		if hasKey(mad) {
			keyed, ids[binary.BigEndian.Uint32(mad[12:])] = keyed+1, true
		}
		return true
	}, receive: func(mad *sa.MAD) bool {
		mu.Lock()
		defer mu.Unlock()
		if ids[binary.BigEndian.Uint32(mad[12:])] {
			binary.BigEndian.PutUint16(mad[4:], uint16(sa.StatusRedirect))
			mad[56+29], mad[56+35] = 1, 1 // to the SA's own LID and queue pair, where it would be answered
		}
		return true
	}}, lab.KeyConfig(t, 1))
	if want(t, judge(t, snapshot, Options{}), finding.Critical, truth, "not with the key"); keyed != 1 {
		t.Errorf("the key was sent %d times", keyed)
	}
}

func TestOtherDriversAndSAs(t *testing.T) {
	t.Parallel()
	s := newSite(t, "")
	behind := func(t *testing.T, r relay) *Report { return judge(t, s.readBehind(t, r, ""), Options{}) }

	t.Run("a driver that drops Get", func(t *testing.T) {
		t.Parallel()
		var dropped atomic.Int32
		want(t, behind(t, relay{send: func(mad *sa.MAD) bool {
			return sa.Method(mad[3]) != sa.MethodGet || dropped.Add(1) == 0
		}}), finding.Critical, truth)
		if dropped.Load() != 1 {
			t.Errorf("the driver had to log %d requests", dropped.Load())
		}
	})
	// With its key, 1 by default, OpenSM does trust the client, and names each member.
	trust := func(mad *sa.MAD) bool { mad[43] = 1; return true }
	t.Run("an SA that trusts all", func(t *testing.T) {
		want(t, behind(t, relay{send: trust}), finding.Critical, truth, "1 group (1 broadcast)", "does not give the true MTU")
	})
	t.Run("the same, without its list of groups", func(t *testing.T) {
		want(t, behind(t, relay{send: trust, receive: func(mad *sa.MAD) bool {
			if attributeOf(mad) == sa.AttrMember && binary.BigEndian.Uint64(mad[48:]) == 0 {
				binary.BigEndian.PutUint16(mad[4:], uint16(sa.StatusNoResources))
			}
			return true
		}}), finding.Critical, truth, "no list of multicast groups")
	})
	t.Run("an SA that drops all tables", func(t *testing.T) {
		t.Parallel()
		report := behind(t, relay{send: func(mad *sa.MAD) bool { return sa.Method(mad[3]) == sa.MethodGet && attributeOf(mad) == sa.AttrMember }})
		want(t, report, finding.Unknown, "0xffff", "it is not known who is in the group group 40 Gb/s", "enhanced trust")
		if report.Partitions[0].Members != nil || report.DegradedLinks != nil || report.Multicast != nil {
			t.Errorf("what is not known is in %+v", report)
		}
	})
	t.Run("a table with a gap", func(t *testing.T) {
		want(t, behind(t, relay{receive: func(mad *sa.MAD) bool { return attributeOf(mad) != record.Nodes.Attribute || mad[31] != 3 }}),
			finding.Unknown, "0xffff", "segment 4 came when the next was 3")
	})
}

func TestATableThatFailsSpoilsNoMoreThanItMust(t *testing.T) {
	t.Parallel()
	s := newSite(t, "")
	noManagers := relay{send: func(mad *sa.MAD) bool { return attributeOf(mad) != record.Managers.Attribute }}
	want(t, judge(t, s.readBehind(t, noManagers, "sa.retries = 0"), Options{}), finding.Critical, truth, "no list of subnet managers")

	// An SA that takes the question for port 0 at its word lists no adapter.
	switchLID := s.readBehind(t, relay{}, "").Devices[0].LID
	noAdapters := relay{send: func(mad *sa.MAD) bool {
		if attributeOf(mad) == record.PKeys.Attribute {
			mad[55] |= 1 // only this LID, that of a switch
			binary.BigEndian.PutUint16(mad[56:], switchLID)
		}
		return true
	}}
	want(t, judge(t, s.readBehind(t, noAdapters, lab.KeyConfig(t, 1)), Options{}), finding.Unknown, "0xffff", "no list of the ports in each partition")

	var refused sync.Map // the IDs of the requests with a key
	refusesKey := relay{
		send: func(mad *sa.MAD) bool {
			refused.Store([4]byte(mad[12:]), hasKey(mad))
			return true
		},
		receive: func(mad *sa.MAD) bool {
			if keyed, _ := refused.Load([4]byte(mad[12:])); keyed == true {
				binary.BigEndian.PutUint16(mad[4:], uint16(sa.StatusInvalid))
			}
			return true
		},
	}
	want(t, judge(t, s.readBehind(t, refusesKey, lab.KeyConfig(t, 1)), Options{}), finding.Critical, truth, "does not accept the key")
}

// Administrators edit the file of the OpenSM on a host, and nothing happens.
func TestMasterInASwitchIsShownBesideItsStandby(t *testing.T) {
	t.Parallel()
	f := lab.Start(t, lab.Spec{Net: `Switch 2 "sm"
[1] "standby"[1]
[2] "n0"[1]

Hca 1 "standby"
[1] "sm"[1]

Hca 1 "n0"
[1] "sm"[2]
`})
	f.StartStandby()
	f.SM.Sweep()
	report := judge(t, site{f}.readBehind(t, relay{}, ""), Options{})
	want(t, report, report.Severity, "", "master: in the switch sm, LID", "priority 10; standby: standby, LID",
		"A standby's partitions.conf has no effect while the switch is the master.")
}
