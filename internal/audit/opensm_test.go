package audit

import (
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"ipoib-agent/agent"
	"ipoib-agent/config"
	"ipoib-agent/internal/finding"
	"ipoib-agent/internal/query"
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

func TestOtherDriversAndSAs(t *testing.T) {
	t.Parallel()
	hosts := []lab.Host{{Name: "slow", Link: "1xQDR"}, {Name: "idle", Link: "4xEDR"}}
	for i := range 20 {
		hosts = append(hosts, lab.Host{Name: fmt.Sprint("n", i), Link: "4xEDR"})
	}
	f := lab.Start(t, lab.Spec{Hosts: hosts, Partitions: "Default=0x7fff,ipoib,rate=7 : ALL=full;"})
	for _, h := range append(hosts[2:], lab.Host{Name: "sm"}, lab.Host{Name: "standby"}) {
		c := f.Dial(h.Name)
		if _, err := c.Set(t.Context(), c.Call, c.JoinRecord(c.Port.GID.GUID(), sa.DefaultPKey), lab.JoinMask); err != nil {
			t.Fatal(err)
		}
		c.Close()
	}
	behind := func(t *testing.T, r relay) *Report {
		node, err := ibsim.Attach(f.Socket, "n0")
		if err != nil {
			t.Fatal(err)
		}
		defer node.Close()
		r.Host = ibsim.Host{Node: node}
		return look(t, r, config.Default(), Options{})
	}
	const truth = "0xffff 22/24 slow:port_too_slow idle:not_joined"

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
		want(t, behind(t, relay{receive: func(mad *sa.MAD) bool { return attributeOf(mad) != query.NodeTable.Attribute || mad[31] != 3 }}),
			finding.Unknown, "0xffff", "segment 4 came when the next was 3")
	})
}
