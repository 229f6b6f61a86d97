package agent_test

import (
	"slices"
	"testing"
	"time"

	"ipoib-agent/agent"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// smOrder has the codes of 10, 30, 25, 40 and 100 Gb/s, slowest first. It is
// written out, so that the referee does not take package rate's word for it.
var smOrder = []rate.Rate{3, 4, 15, 7, 16}

func slower(a, b rate.Rate) bool { return slices.Index(smOrder, a) < slices.Index(smOrder, b) }

// A referee stands between an agent and the wire, and holds every MAD to the
// six rules of docs/decisions.md. It shares its player's lock.
type referee struct {
	sa.Transport
	t      *testing.T
	player *player

	open      map[uint32]openRequest
	groups    map[sa.GID]*knowledge
	unheard   time.Time // requests have gone unanswered since then
	lastProbe time.Time
}

type openRequest struct {
	sa.Message
	expires time.Time
}

// knowledge is what the latest Get about a group has told the agent.
type knowledge struct {
	tid    uint32
	absent bool
	rate   rate.Rate // of a group that the port is not in
}

type refereedHost struct {
	agent.Host
	t      *testing.T
	player *player
}

func (h refereedHost) Dial(id mcast.PortID) (sa.Transport, error) {
	transport, err := h.Host.Dial(id)
	return &referee{Transport: transport, t: h.t, player: h.player, open: map[uint32]openRequest{}, groups: map[sa.GID]*knowledge{}}, err
}

func (r *referee) Send(to sa.Address, mad *sa.MAD, timeout time.Duration) error {
	m, _ := sa.Decode(mad[:])
	r.player.mu.Lock()
	r.checkLoad(m, time.Now(), timeout)
	switch record := m.Data.Member(); {
	case m.Method == sa.MethodSet:
		r.player.sets++
		r.checkSet(record, m.Mask)
	case m.Method != sa.MethodGet && m.Method != sa.MethodGetTable:
		r.foul(1, "method %#x", m.Method)
	case m.Attribute == sa.AttrMember:
		r.player.gets[record.MGID]++
		r.groups[record.MGID] = &knowledge{tid: uint32(m.TID)}
	}
	r.player.mu.Unlock()
	return r.Transport.Send(to, mad, timeout)
}

func (r *referee) checkSet(record sa.Member, mask sa.Mask) {
	const exactly, creating = sa.MaskRateSelector | sa.MaskRate, sa.MaskQKey
	p, known := r.player, r.groups[record.MGID]
	policy, creates := p.config.Policy, mask&creating != 0
	switch {
	case creates && (known == nil || !known.absent):
		r.foul(2, "a create without the SA's word that there is no group")
	case creates && !p.hadKey(record.PKey):
		r.foul(2, "a create for %v, which is not in the table", record.PKey)
	case !creates && (known == nil || known.rate == 0):
		r.foul(5, "a join by a port that is not known to be out")
	case creates && !policy.Create:
		r.foul(3, "a create that the policy forbids")
	case creates && !slices.Contains(p.mayCreate(record.PKey), valuesOf(record)):
		r.foul(6, "a create of %+v, where it may create %+v", valuesOf(record), p.mayCreate(record.PKey))
	case creates && policy.Bypass && record.Rate == 0 && mask&exactly == 0:
	case mask&exactly != exactly || record.RateSelector != sa.Exactly:
		r.foul(3, "a Set without an exact rate")
	case !creates && record.Rate != known.rate:
		r.foul(3, "a Set at %v", record.Rate)
	case (creates || !policy.Bypass) && p.knownSlowerThan(record.Rate),
		!policy.Bypass && (!policy.JoinSlowGroup && slower(record.Rate, policy.MinRate)):
		r.foul(4, "a Set at %v by a port of %v under a minimum of %v", record.Rate, p.link.Rate(), policy.MinRate)
	}
}

func (r *referee) checkLoad(m sa.Message, now time.Time, timeout time.Duration) {
	for tid, old := range r.open {
		if !now.Before(old.expires) {
			delete(r.open, tid)
		}
	}
	r.open[uint32(m.TID)] = openRequest{m, now.Add(timeout)}
	if len(r.open) > simWindow {
		r.foul(5, "%d requests are outstanding", len(r.open))
	}
	if r.unheard.IsZero() {
		r.unheard = now
	}
	// By then the last pass has given up, and the pause has grown to its longest.
	if now.Sub(r.unheard) > 25*time.Second {
		if gap := now.Sub(r.lastProbe); gap < timeout+2*time.Second && r.player.reloaded.Before(r.lastProbe) {
			r.foul(5, "a silent SA is probed again after %s", gap)
		}
		r.lastProbe = now
	}
}

func (r *referee) Receive(mad *sa.MAD) (int, error) {
	n, err := r.Transport.Receive(mad)
	r.player.mu.Lock()
	defer r.player.mu.Unlock()
	m, _ := sa.Decode(mad[:n])
	tid := uint32(m.TID)
	request, open := r.open[tid]
	if !open || time.Now().After(request.expires) {
		return n, err
	}
	delete(r.open, tid)
	r.unheard = time.Time{}
	group := m.Data.Member()
	found := m.Status == 0 && m.Attribute == sa.AttrMember && group.MGID != sa.GID{} // an empty table reads as zeros
	if found {
		r.player.memory[group.PKey].seen[valuesOf(group)] = time.Now()
	}
	if request.Method == sa.MethodSet && m.Status != 0 {
		r.player.memory[request.Data.Member().PKey].refused = true
	}
	if known := r.groups[request.Data.Member().MGID]; known != nil && known.tid == tid && request.Mask == sa.MaskMGID {
		if known.absent = !found && (m.Status == sa.StatusNoRecords || m.Status == 0); found {
			known.rate = group.Rate
		} else if known.absent {
			mgid := request.Data.Member().MGID
			r.player.memory[sa.PKey(mgid[4])<<8|sa.PKey(mgid[5])].sawAbsence()
		}
	}
	return n, err
}

func (r *referee) foul(rule int, format string, args ...any) {
	r.t.Errorf("rule %d is broken: "+format, append([]any{rule}, args...)...)
}
