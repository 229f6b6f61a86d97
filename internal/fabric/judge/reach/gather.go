package reach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/host/probe"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A Network is the IP side of the machine that asks. Package probe has the real one.
type Network interface {
	Hostname() string
	Addresses(ctx context.Context, name string) []netip.Addr
	Names(ctx context.Context, address netip.Addr) []string
	Route(to netip.Addr) (probe.Route, error)
	Contact(ctx context.Context, to netip.Addr, route probe.Route) (probe.Contact, error)
	Ping(ctx context.Context, to netip.Addr, size int) (probe.Echo, error)
}

// A Machine is the host that asks.
type Machine struct {
	Host    query.Host
	Network Network // nil in a simulator, and for a copy of sysfs
	Config  *config.Config
}

// Gather finds the facts. What cannot be found is a fact too, so an error means
// a question that makes no sense, or the end of ctx.
func (m Machine) Gather(ctx context.Context, q Question) (*Facts, error) {
	if q.From.Address.IsValid() {
		return nil, errors.New("only TO may be an address: give FROM as a host name or a port GUID")
	}
	if m.Network != nil && q.From.Host != "" && hostlist.Bare(q.From.Host) == hostlist.Bare(m.Network.Hostname()) {
		q.From = Name{}
	}
	f := &Facts{Question: q, fabric: subnet.NewModel(&subnet.Snapshot{Gaps: []subnet.Gap{{Kind: subnet.NoAnswer}}})}
	f.from, f.to = m.endOf(ctx, q.From), m.endOf(ctx, q.To)
	if m.Network != nil {
		f.host = m.Host.Scan(everyDevice)
	}
	if m.Network != nil && q.From.isThisHost() {
		if err := m.contact(ctx, f); err != nil {
			return nil, err
		}
	}
	if f.ip != nil && !f.isRouted() {
		return f, ctx.Err()
	}
	f = m.askFabric(ctx, f)
	if f.ip != nil && f.ip.small.Answered {
		m.pingFullSize(ctx, f)
	}
	if f.ip == nil && len(f.from.ports) > 0 && f.to.has(f.from.ports[0].GUID) {
		return nil, fmt.Errorf("%v and %v are one and the same", q.From, q.To)
	}
	return f, ctx.Err()
}

func everyDevice(string) bool { return true }

func (m Machine) endOf(ctx context.Context, name Name) end {
	switch {
	case name.Host != "":
		return end{hosts: []string{name.Host}}
	case name.Address.IsValid() && m.Network != nil:
		return end{hosts: m.Network.Names(ctx, name.Address)}
	}
	return end{guid: name.GUID}
}

// askFabric asks through the port that suits the question. If that leads nowhere, it
// tries this host's other ports, which may be on another fabric or in other partitions.
func (m Machine) askFabric(ctx context.Context, known *Facts) *Facts {
	want := known.Port
	if known.ip != nil {
		want = cmp.Or(want, known.ip.sender.Port)
	}
	origin, err := query.Choose(m.Host, m.Config, want, known.PKey)
	if err != nil && known.PKey != 0 { // paths can be asked about from outside a partition
		origin, err = query.Choose(m.Host, m.Config, want, 0)
	}
	if err != nil {
		if known.failure = err; known.From.isThisHost() {
			known.down = m.portsIfAllDown(want)
		}
		return known
	}
	best := m.askThrough(ctx, origin, *known)
	for _, other := range origin.Others {
		if best.works() || best.failure != nil || other.Virtual {
			break
		}
		if next, err := query.Choose(m.Host, m.Config, other.PortID, 0); err == nil && best.mayLearnFrom(next) {
			if f := m.askThrough(ctx, next, *known); f.works() || f.knowsMoreThan(best) {
				best = f
			}
		}
	}
	return best
}

// mayLearnFrom reports whether a port can see what the one that was asked could not.
func (f *Facts) mayLearnFrom(other *query.Origin) bool {
	if f.fabric.KnowsPorts() && f.fabric.Port(other.Port.GID.GUID()) == nil {
		return true
	}
	return slices.ContainsFunc(other.PKeys, func(key sa.PKey) bool {
		matters := key == sa.DefaultPKey || key.Base() != 0 && f.isAbout(key)
		return matters && (!f.fabric.From.IsIn(key) || key == key.Full() && !f.fabric.From.IsFull(key))
	})
}

// knowsMoreThan reports whether f has found both ends, come to a verdict, or found
// a failure that tells more, where other has not.
func (f *Facts) knowsMoreThan(other *Facts) bool {
	switch {
	case f.failure != nil || len(f.partitions) == 0:
		return false
	case len(other.partitions) == 0:
		return true
	}
	if ours, theirs := Judge(f).Reason, Judge(other).Reason; ours == Unknown || theirs == Unknown {
		return ours != Unknown
	}
	return tellsMore(f.bestOutcome(), other.bestOutcome()) < 0
}

// portsIfAllDown returns the InfiniBand ports that fit want, unless one may be Active.
func (m Machine) portsIfAllDown(want mcast.PortID) (down []mcast.Port) {
	for _, id := range m.Host.Scan(everyDevice).Ports {
		if !query.Fits(id, want) {
			continue
		}
		switch p := m.Host.Port(id); {
		case p.Unreadable == "" && (p.LinkLayer != mcast.InfiniBand || p.ManagementOnly):
		case p.Unreadable != "" || p.State == mcast.Active:
			return nil
		default:
			down = append(down, p)
		}
	}
	return down
}

// askThrough returns the facts with what the SA tells one port.
func (m Machine) askThrough(ctx context.Context, origin *query.Origin, f Facts) *Facts {
	conn, err := query.Dial(origin, m.Config)
	if err != nil {
		f.failure = err
		return &f
	}
	defer conn.Close()
	snapshot, err := live.ReadTopology(ctx, conn)
	f.fabric, f.omniPath, f.failure = subnet.NewModel(snapshot), origin.Port.OmniPath, err
	if snapshot.Lacks(subnet.NoAnswer) {
		f.failure = errors.New(snapshot.Gaps[0].Cause)
		return &f
	}
	a := newAsker(ctx, conn, &f)
	a.findEnds()
	if len(f.from.ports) > 0 && len(f.to.ports) > 0 {
		a.askPartitions()
	} else if f.ip != nil && len(f.from.ports) > 0 {
		a.askOwnPartition()
	}
	return &f
}
