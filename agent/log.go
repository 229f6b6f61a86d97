package agent

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A journal logs what is new in each of a port's reports.
type journal struct {
	groups map[sa.PKey]*logged
}

// logged is what the journal has of one group.
type logged struct {
	last   groupReport // never a pending one
	outage outage
}

// write reports whether there was anything new.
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
		// Most warnings also go while the port is out or the SA is silent. That is not their end.
		if last.In() && g.In() && !w.Code.In(g.Warnings) {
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
	warnings []mcast.Warning
	unplaced groupReport
	unmet    map[string]string // the last message about each expectation
	holdsErr string
}

// write reports whether there was anything new.
func (j *hostJournal) write(log *slog.Logger, r *hostReport) (news bool) {
	problem := *cmp.Or(r.scan.Problem, new(mcast.Problem))
	warnings := slices.Concat(r.warnings, r.acrossPorts)
	news = problem != j.problem || !slices.Equal(warnings, j.warnings)
	if r.scan.Problem != nil && problem != j.problem {
		log.Warn(problem.Message, "reason", problem.Reason, "hint", problem.Hint)
	}
	for _, w := range warnings {
		// The count of neighbours differs at every scan, and is no news.
		if !slices.Contains(j.warnings, w) && (w.Code != mcast.NeighbourTableFull || !w.Code.In(j.warnings)) {
			log.Warn(w.Message, "warning", w.Code, "hint", w.Hint)
		}
	}
	for _, old := range j.warnings {
		if !old.Code.In(warnings) {
			log.Info(warningEnded, "ended", old.Code)
		}
	}
	if r.unplaced != nil {
		news = logGroup(log, &j.unplaced, r.unplaced) || news
	}
	j.problem, j.warnings, j.unplaced = problem, warnings, *cmp.Or(r.unplaced, new(groupReport))
	j.writeVerdicts(log, r.verdicts)
	return news
}

func (j *hostJournal) writeVerdicts(log *slog.Logger, verdicts []verdict) {
	unmet := make(map[string]string)
	for _, v := range verdicts {
		name := v.String()
		switch last := j.unmet[name]; {
		case v.standing == unjudged:
			unmet[name] = last
		case v.standing == met && last != "":
			log.Info("the expectation is met again", "expect", name)
		case v.standing == notMet:
			unmet[name] = v.message
			if v.message != last {
				log.Warn(v.message, "expect", name, "hint", v.hint)
			}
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
