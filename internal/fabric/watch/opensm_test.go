package watch

import (
	"encoding/binary"
	"net/http"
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
