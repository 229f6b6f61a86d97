package agent

import (
	"log/slog"
	"slices"
	"strings"
	"time"

	"ipoib-agent/mcast"
)

// An outage is a time in which a port is out of a group, or its interface has no
// carrier. The journal follows it, so that one line can give its length and cause.
type outage struct {
	workedAt time.Time // when the SA last confirmed that the port is in the group; zero if never
	losses   uint64    // how often the port had lost its membership up to workedAt

	began, ended time.Time // when the outage was seen to begin and to end; zero until then
	lostCarrier  bool
	causes       []string // the reasons for which the port was out
}

// An ending has the fields of the log line that reports the end of an outage: its message, how long the outage lasted,
// and its cause.
type ending struct{ message, lasted, cause string }

// follow updates the outage with a group's next report. If the report shows that an outage is over, it returns the line
// to log, and true.
func (o *outage) follow(g *groupReport, now time.Time) (_ ending, over bool) {
	noCarrier := g.facts.Interface.Up && g.facts.Interface.NoCarrier
	switch {
	case g.Action == mcast.Skip: // taking an interface down is no outage
		*o = outage{losses: g.counts.losses}
	case g.Out() || noCarrier:
		o.began = earliest(o.began, now)
		o.ended = time.Time{}
		o.lostCarrier = o.lostCarrier || noCarrier
		if g.Out() && !slices.Contains(o.causes, g.state()) {
			o.causes = append(o.causes, g.state())
		}
	case g.In():
		end, over := o.end(g.counts.losses > o.losses, now)
		*o = outage{workedAt: g.askedAt, losses: g.counts.losses}
		return end, over
	case o.lostCarrier: // carrier is back, but the SA has not yet confirmed the membership
		o.ended = earliest(o.ended, now)
	}
	return ending{}, false
}

func (o *outage) end(lostMembership bool, now time.Time) (_ ending, over bool) {
	const rejoined = "the port had dropped out of the group, and has joined it again"
	const forgotten = "the subnet manager had lost the membership"
	lasted := length(o.began, earliest(o.ended, now))
	cause := strings.Join(o.causes, ", then ")
	switch {
	case o.workedAt.IsZero(): // the daemon has never seen the port in the group before
		return ending{"the port is in the group at last", "at least " + lasted, cause}, cause != ""
	case cause != "":
		return ending{rejoined, lasted, cause}, true
	case o.lostCarrier && lostMembership:
		return ending{rejoined, lasted, forgotten}, true
	case o.lostCarrier:
		return ending{regainedCarrier, lasted, string(mcast.NoCarrier)}, true
	default: // no outage was seen, but one may have begun and ended between two queries of the SA
		return ending{rejoined, "at most " + length(o.workedAt, now), forgotten}, lostMembership
	}
}

const regainedCarrier = "the interface had lost carrier, and has it again"

func length(from, to time.Time) string {
	return to.Sub(from).Round(100 * time.Millisecond).String()
}

// logUnseenLosses logs a warning for each interface that lost carrier and regained it between the scans before and s.
// Neither scan saw such a loss; only the kernel's count of carrier losses shows it.
func logUnseenLosses(log *slog.Logger, before, s *scan) {
	for _, i := range s.Interfaces {
		losses := s.recent.Losses[i.Name]
		if !i.HasCarrier() {
			// The interface still lacks carrier. The port's worker will log that outage when it ends, so it is not
			// counted here.
			losses--
		}
		if losses > 0 && s.watchesInterface(i) {
			log.Warn(regainedCarrier,
				"device", i.Port.Device, "port", i.Port.Number, "pkey", i.PKey.String(), "interface", i.Name,
				"lasted", "at most "+length(before.at, s.at), "cause", mcast.NoCarrier, "times", losses)
		}
	}
}
