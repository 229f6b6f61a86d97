package agent

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A journal compares each report on a port with the earlier ones, and logs only what has changed.
type journal struct {
	groups map[sa.PKey]*logged
}

// logged is what the journal has already logged about one group.
type logged struct {
	last   groupReport // the group's last report in which the decision was not "pending"
	outage outage
}

// write logs what is new in a port's report, and reports whether there was anything.
func (j *journal) write(log *slog.Logger, r *portReport, now time.Time) (news bool) {
	before := j.groups
	j.groups = make(map[sa.PKey]*logged, len(r.groups))
	for _, g := range r.groups {
		had := before[g.facts.PKey]
		if had == nil {
			had = new(logged)
		}
		delete(before, g.facts.PKey)
		j.groups[g.facts.PKey] = had
		if end, over := had.outage.follow(&g, now); over {
			g.log(log, slog.LevelWarn, end.message, "", "lasted", end.lasted, "cause", end.cause)
		}
		if g.Reason != mcast.Pending {
			news = logGroup(log, &had.last, &g) || news
			had.last = g
		}
	}
	for pkey := range before {
		news = true
		if pkey != 0 {
			log.Info("nothing asks for the group any more", "pkey", pkey)
		}
	}
	return news
}

func logGroup(log *slog.Logger, last, g *groupReport) (news bool) {
	news = g.Action != last.Action || g.Reason != last.Reason || g.Message != last.Message || g.In() != last.In()
	if news {
		level := slog.LevelWarn
		if g.Action == mcast.Skip || g.In() && g.Action != mcast.Refuse {
			level = slog.LevelInfo
		}
		g.log(log, level, g.Message, g.Hint, "decision", g.Action, "reason", g.Reason)
	}
	for _, w := range g.Warnings {
		if !slices.Contains(last.Warnings, w) {
			g.log(log, slog.LevelWarn, w.Message, w.Hint, "warning", w.Code)
		}
	}
	for _, w := range last.Warnings {
		// Most warnings cannot be checked while the port is out of its group or the SA is silent, and so vanish from
		// the report. That must not be logged as the end of the warning.
		code := mcast.CodeOf(w)
		wasJudged := last.In() && g.In() || code == mcast.DownWithAddress || code == mcast.AddressLost
		if wasJudged && !code.In(g.Warnings) {
			g.log(log, slog.LevelInfo, warningEnded, "", "ended", w.Code)
		}
	}
	return news || !slices.Equal(last.Warnings, g.Warnings)
}

const warningEnded = "a warning has ended"

func (g *groupReport) log(log *slog.Logger, level slog.Level, message, hint string, what ...any) {
	var args []any
	if g.facts.PKey != 0 {
		args = append(args, "pkey", g.facts.PKey.String())
	}
	if name := g.facts.Interface.Name; name != "" {
		args = append(args, "interface", name)
	}
	args = append(args, what...)
	if hint != "" {
		args = append(args, "hint", hint)
	}
	log.Log(context.Background(), level, message, args...)
}

// A hostJournal logs what is new about the host as a whole.
type hostJournal struct {
	problem  mcast.Problem
	warnings []finding.Finding
	unplaced groupReport
	unmet    map[string]string // the last logged message about each [[expect]] that is not met
	holdsErr string
}

// write logs what has changed in the host's problem, warnings and [[expect]] results since the last report. It returns
// true if anything other than an [[expect]] result has changed.
func (j *hostJournal) write(log *slog.Logger, r *hostReport) (news bool) {
	problem := *cmp.Or(r.scan.Problem, new(mcast.Problem))
	warnings := slices.Concat(r.warnings, r.acrossPorts)
	news = problem != j.problem || !slices.Equal(warnings, j.warnings)
	if r.scan.Problem != nil && problem != j.problem {
		log.Warn(problem.Message, "reason", problem.Reason, "hint", problem.Hint)
	}
	for _, w := range warnings {
		// The warning about a full neighbour table has the number of entries, which differs at every scan. A new
		// number alone is not logged again.
		onlyRecounted := mcast.CodeOf(w) == mcast.NeighbourTableFull && mcast.NeighbourTableFull.In(j.warnings)
		if !slices.Contains(j.warnings, w) && !onlyRecounted {
			log.Warn(w.Message, "warning", w.Code, "hint", w.Hint)
		}
	}
	for _, old := range j.warnings {
		if !mcast.CodeOf(old).In(warnings) {
			log.Info(warningEnded, "ended", old.Code)
		}
	}
	if r.unplaced != nil {
		news = logGroup(log, &j.unplaced, r.unplaced) || news
	}
	j.problem = problem
	j.warnings = warnings
	j.unplaced = *cmp.Or(r.unplaced, new(groupReport))
	j.writeExpectations(log, r.expectations)
	return news
}

func (j *hostJournal) writeExpectations(log *slog.Logger, all []expectation) {
	unmet := make(map[string]string)
	for _, e := range all {
		name := e.String()
		last := j.unmet[name]
		switch {
		case e.isUnjudged():
			unmet[name] = last
		case e.isUnmet():
			unmet[name] = e.result.Message
			if e.result.Message != last {
				log.Warn(e.result.Message, "expect", name, "hint", e.result.Hint)
			}
		case last != "":
			log.Info("the expectation is met again", "expect", name)
		}
	}
	j.unmet = unmet
}

func (j *hostJournal) noteHolds(log *slog.Logger, err error) {
	cause := fmt.Sprint(err)
	if err != nil && cause != j.holdsErr {
		log.Error("cannot keep the record of held interfaces", "error", err)
	}
	j.holdsErr = cause
}
