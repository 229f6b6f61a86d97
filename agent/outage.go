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
	workedAt time.Time // when the SA last had the port in the group; zero if never
	losses   uint64    // of the membership, as counted then

	began, ended time.Time // zero unless it has been seen to
	lostCarrier  bool
	causes       []string // the reasons for which the port was out
}

// An ending is the line that ends an outage.
type ending struct{ message, lasted, cause string }

// follow takes in a group's next report, and says whether that ends an outage.
func (o *outage) follow(g *groupReport, now time.Time) (_ ending, over bool) {
	noCarrier := g.facts.Interface.Up && g.facts.Interface.NoCarrier
	switch {
	case g.Action == mcast.Skip: // taking an interface down is no outage
		*o = outage{losses: g.counts.losses}
	case g.Out() || noCarrier:
		o.began, o.ended, o.lostCarrier = earliest(o.began, now), time.Time{}, o.lostCarrier || noCarrier
		if g.Out() && !slices.Contains(o.causes, g.state()) {
			o.causes = append(o.causes, g.state())
		}
	case g.In():
		end, over := o.end(g.counts.losses > o.losses, now)
		*o = outage{workedAt: g.askedAt, losses: g.counts.losses}
		return end, over
	case o.lostCarrier: // it is back, and the SA is yet to be asked
		o.ended = earliest(o.ended, now)
	}
	return ending{}, false
}

func (o *outage) end(lostMembership bool, now time.Time) (_ ending, over bool) {
	const rejoined = "the port had dropped out of the group, and has joined it again"
	const forgotten = "the subnet manager had lost the membership"
	lasted, cause := length(o.began, earliest(o.ended, now)), strings.Join(o.causes, ", then ")
	switch {
	case o.workedAt.IsZero(): // it began before the daemon looked
		return ending{"the port is in the group at last", "at least " + lasted, cause}, cause != ""
	case cause != "":
		return ending{rejoined, lasted, cause}, true
	case o.lostCarrier && lostMembership:
		return ending{rejoined, lasted, forgotten}, true
	case o.lostCarrier:
		return ending{regainedCarrier, lasted, string(mcast.NoCarrier)}, true
	default: // between two passes, if at all
		return ending{rejoined, "at most " + length(o.workedAt, now), forgotten}, lostMembership
	}
}

const regainedCarrier = "the interface had lost carrier, and has it again"

func length(from, to time.Time) string {
	return to.Sub(from).Round(100 * time.Millisecond).String()
}

// logUnseenLosses tells of carrier that went and came back between two scans. Only the kernel has counted that.
func logUnseenLosses(log *slog.Logger, before, s *scan) {
	for _, i := range s.Interfaces {
		losses := s.recent.Losses[i.Name]
		if !hasCarrier(i) {
			losses-- // the last one is not over, and its worker follows it
		}
		if losses > 0 && s.watchesInterface(i) {
			log.Warn(regainedCarrier, "device", i.Port.Device, "port", i.Port.Number, "pkey", i.PKey.String(), "interface", i.Name,
				"lasted", "at most "+length(before.at, s.at), "cause", mcast.NoCarrier, "times", losses)
		}
	}
}
