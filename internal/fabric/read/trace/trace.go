// Package trace collects the facts about two hosts, or a set of hosts, that should be able to talk. It sends the subnet
// administrator (SA) queries about their individual ports and paths, and for two hosts it may send a few pings. It
// changes nothing on the fabric or the hosts.
package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A Machine gives access to the host on which the command runs: its InfiniBand ports, through which the SA is queried,
// its IP stack and its configuration.
type Machine struct {
	Host    query.Host
	Network Network // nil if the fabric is simulated or the host is read from a copy of sysfs; no pings are then sent
	Config  *config.Config

	Port  mcast.PortID       // the local port through which to ask the SA; a zero field matches any port
	Names map[sa.GUID]string // the node name map; may be nil
}

// Pair returns the facts about two hosts, with one Facts for each port of this host through which the SA was asked. A
// host or path that cannot be found is recorded in the facts, and is no error. An error means that the question makes
// no sense, or that ctx has ended.
func (m Machine) Pair(ctx context.Context, q pair.Question) ([]*pair.Facts, error) {
	if q.From.Address.IsValid() {
		return nil, errors.New("only TO may be an address: give FROM as a host name or a port GUID")
	}
	if m.isCalled(q.From) {
		q.From = pair.Name{}
	}
	known := &pair.Facts{
		Question: q,
		Fabric:   subnet.NewModel(&subnet.Snapshot{Gaps: []subnet.Gap{{Kind: subnet.NoAnswer}}}),
		Source:   m.endOf(ctx, q.From),
		Target:   m.endOf(ctx, q.To),
	}
	if m.Network != nil {
		known.Host = m.Host.Scan(everyDevice)
	}
	if m.Network != nil && q.From.IsThisHost() && !q.RDMA {
		if err := m.contact(ctx, known); err != nil {
			return nil, err
		}
	}
	if known.IP != nil && !known.IsRouted() {
		return []*pair.Facts{known}, ctx.Err()
	}

	views := m.askFabric(ctx, known)
	if known.IP != nil && known.IP.Small.Answered {
		m.pingFullSize(ctx, views)
	}
	if slices.ContainsFunc(views, isOnePort) {
		return nil, fmt.Errorf("%v and %v are one and the same", q.From, q.To)
	}
	return views, ctx.Err()
}

func everyDevice(string) bool { return true }

// isCalled reports whether a name given by the user means this host as a whole, and not one of its adapters.
func (m Machine) isCalled(name pair.Name) bool {
	isWholeHost := name.Host != "" && name.Adapter == ""
	return isWholeHost && m.Network != nil && hostlist.Bare(name.Host) == hostlist.Bare(m.Network.Hostname())
}

// isOnePort reports whether the source and the target have a port in common. It is always false if the target was
// looked up by an IP address.
func isOnePort(f *pair.Facts) bool {
	isTargetToo := func(port *pair.Port) bool { return f.Target.Has(port.GUID) }
	return f.IP == nil && slices.ContainsFunc(f.Source.Ports, isTargetToo)
}

func (m Machine) endOf(ctx context.Context, name pair.Name) pair.End {
	end := pair.End{Name: name, GUID: name.GUID}
	if name.Host != "" {
		end.Hosts = []string{name.Host}
	}
	if name.Address.IsValid() && m.Network != nil {
		end.Hosts = m.Network.Names(ctx, name.Address)
	}
	return end
}

// choose returns the local port through which to ask about a partition. If no port is in the partition, it still
// returns one, because the SA also answers path queries about partitions that the asking port is not in.
func (m Machine) choose(want mcast.PortID, pkey sa.PKey) (*query.Origin, error) {
	origin, err := query.Choose(m.Host, m.Config, want, pkey)
	if err != nil && pkey != 0 {
		return query.Choose(m.Host, m.Config, want, 0)
	}
	return origin, err
}

// askFabric queries the SA through the local port that suits the question, and returns one Facts for each port used. If
// that does not show that the two hosts can talk, it tries this host's other ports, which may be on another fabric or
// in other partitions.
func (m Machine) askFabric(ctx context.Context, known *pair.Facts) []*pair.Facts {
	want := m.Port
	if known.IP != nil {
		want = cmp.Or(want, known.IP.Sender.Port)
	}
	origin, err := m.choose(want, known.PKey)
	if err != nil {
		known.Failure = err
		if known.From.IsThisHost() {
			known.Down = m.portsIfAllDown(want)
		}
		return []*pair.Facts{known}
	}
	views := []*pair.Facts{m.askThrough(ctx, origin, *known)}
	for _, other := range origin.Others {
		if views[0].Failure != nil || slices.ContainsFunc(views, (*pair.Facts).Works) {
			break
		}
		if other.Virtual {
			continue
		}
		next, err := query.Choose(m.Host, m.Config, other.PortID, 0)
		if err != nil {
			continue
		}
		if !slices.ContainsFunc(views, func(view *pair.Facts) bool { return seesAsMuch(view, next) }) {
			views = append(views, m.askThrough(ctx, next, *known))
		}
	}
	return views
}

// seesAsMuch reports whether the facts read through one port of this host already have all that the SA would show to
// the port other, so that asking through other would add nothing.
func seesAsMuch(view *pair.Facts, other *query.Origin) bool {
	fabric := view.Fabric
	if fabric.Shows(subnet.SomePorts) && fabric.Port(other.Port.GID.GUID()) == nil {
		return false
	}
	for _, key := range other.PKeys {
		matters := key == sa.DefaultPKey || key.Base() != 0 && view.IsAbout(key)
		showsMore := !fabric.From.IsIn(key) || key == key.Full() && !fabric.From.IsFull(key)
		if matters && showsMore {
			return false
		}
	}
	return true
}

// portsIfAllDown returns this host's InfiniBand ports that match want, if none of them is Active. It returns nil if one
// is, or if a port's state cannot be read.
func (m Machine) portsIfAllDown(want mcast.PortID) []mcast.Port {
	var down []mcast.Port
	for _, id := range m.Host.Scan(everyDevice).Ports {
		if !query.Fits(id, want) {
			continue
		}
		port := m.Host.Port(id)
		if port.Unreadable != "" {
			return nil
		}
		if port.LinkLayer != mcast.InfiniBand || port.ManagementOnly {
			continue
		}
		if port.State == mcast.Active {
			return nil
		}
		down = append(down, port)
	}
	return down
}

// askThrough queries the SA through the local port origin, and returns a copy of f with the answers added.
func (m Machine) askThrough(ctx context.Context, origin *query.Origin, f pair.Facts) *pair.Facts {
	conn, err := query.Dial(origin, m.Config)
	if err != nil {
		f.Failure = err
		return &f
	}
	defer conn.Close()
	f.OmniPath = origin.Port.OmniPath
	if f.IP != nil {
		f.IP = new(*f.IP) // copy, since the SA's answers differ for each asking port
	}
	r := &pairReader{Facts: &f, asker: newAsker(ctx, conn), aliases: map[*pair.Port][]sa.GUID{}}
	r.read(m.Names)
	return &f
}
