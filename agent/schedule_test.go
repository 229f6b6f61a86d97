package agent

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"ipoib-agent/sa"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// half stands in for chance: every delay is half of the most that it could be.
func half(_ time.Time, limit time.Duration) time.Duration { return limit / 2 }

// A script says how the SA and the host behave, and what else happens, and when.
type script struct {
	spread      time.Duration
	silentUntil time.Duration
	trouble     trouble
	ports       int
	at          time.Duration
	happens     func(s *schedule, now time.Time)
}

// play runs a schedule of one group, with passes that take no time, and lists
// the first things that it does: "2.5s pass, 22.5s pass".
func (c script) play(steps int) string {
	s, now := newSchedule(half), epoch
	s.configure(now, 30*time.Second, c.spread)
	if c.trouble == (trouble{}) {
		s.include(now, sa.DefaultPKey)
	}
	var done []string
	for len(done) < steps {
		if c.happens != nil && now.Sub(epoch) == c.at {
			c.happens(&s, now)
			c.happens = nil
		}
		var did string
		switch due := s.due(now); {
		case due.pass:
			_, probe := s.start(now)
			did = map[bool]string{false: "pass", true: "probe"}[probe]
			s.finish(now, now.Sub(epoch) < c.silentUntil)
			if s.silent || probe { // as the worker does for a group that it still knows nothing of
				s.askSoon(now, sa.DefaultPKey)
			}
		case due.readTable:
			did = "table"
		case due.readPort:
			did = "port"
		}
		if did != "" {
			done = append(done, fmt.Sprint(now.Sub(epoch), " ", did))
		}
		s.planReads(now, c.trouble, c.ports)
		if now = s.next(true); c.happens != nil {
			now = earliest(now, epoch.Add(c.at))
		}
	}
	return strings.Join(done, ", ")
}

func TestSchedule(t *testing.T) {
	const spread, second = 5 * time.Second, time.Second
	for name, c := range map[string]struct {
		script
		want string
	}{
		"the first pass is spread, and two short gaps place the regular ones": {
			script{spread: spread}, "2.5s pass, 22.5s pass, 37.5s pass, 1m7.5s pass"},
		"a doubt is spread too": {
			script{spread: spread, at: 10 * second, happens: func(s *schedule, now time.Time) { s.askSoon(now, sa.DefaultPKey) }},
			"2.5s pass, 12.5s pass, 22.5s pass"},
		"a second group joins the pass that is planned": {
			script{spread: spread, at: 2 * second, happens: func(s *schedule, now time.Time) { s.include(now, 0x8001) }},
			"2.5s pass, 22.5s pass"},
		"a set time is kept": {
			script{spread: spread, at: 3 * second, happens: func(s *schedule, now time.Time) { s.askAt(now.Add(spread), sa.DefaultPKey) }},
			"2.5s pass, 8s pass, 22.5s pass"},
		"a group that is excluded is not asked about": {
			script{spread: spread, at: second, happens: func(s *schedule, _ time.Time) { s.exclude(sa.DefaultPKey) }},
			"22.5s table, 37.5s table"},
		"a shorter spread brings the pass forward": {
			script{spread: spread, at: second, happens: func(s *schedule, now time.Time) { s.configure(now, 30*second, 0) }},
			"1s pass, 22.5s pass"},
		"one host's probes double from 0.1 s": {
			script{silentUntil: second}, "0s pass, 75ms probe, 225ms probe, 525ms probe, 1.125s probe, 1.125s pass, 22.5s pass"},
		"a fleet's start at 4 s, and a regular pass does not hurry them": {
			script{spread: spread, silentUntil: time.Hour},
			"2.5s pass, 5.5s probe, 8.5s probe, 11.5s probe, 14.5s probe, 17.5s probe, 20.5s probe, 22.5s table, 23.5s probe"},
		"after a probe that is answered, the pass is spread again": {
			script{spread: spread, silentUntil: 3 * second}, "2.5s pass, 5.5s probe, 8s pass"},
		"a change of the port ends the back-off": {
			script{spread: spread, silentUntil: time.Hour, at: 6 * second, happens: func(s *schedule, now time.Time) {
				s.portChanged()
				s.include(now, sa.DefaultPKey)
			}}, "2.5s pass, 5.5s probe, 8.5s pass"},
		"a port in trouble is read often": {
			script{trouble: trouble{inPort: true}}, "250ms port, 500ms port, 750ms port"},
		"less often if it is one of a thousand": {
			script{trouble: trouble{inPort: true}, ports: 1000}, "4s port, 8s port"},
		"its table ever more seldom": {
			script{trouble: trouble{inTable: true}}, "250ms table, 500ms table, 1s table, 2s table, 4s table, 8s table, 16s table"},
	} {
		if got := c.play(strings.Count(c.want, ",") + 1); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, c.want)
		}
	}
}
