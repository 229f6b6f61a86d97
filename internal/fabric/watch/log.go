package watch

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/judge/changes"
)

// say logs one line about the fabric, as a warning if it is bad news.
func (a *auditor) say(bad bool, message string, args ...any) {
	level := slog.LevelInfo
	if bad {
		level = slog.LevelWarn
	}
	a.Log.Log(context.Background(), level, "fabric: "+message, args...)

	// Logging pauses after each batch of lines. Otherwise the many changes from a power cut in a machine room would
	// overflow the daemon's queue of log lines.
	const batch, pause = 100, 10 * time.Millisecond
	a.linesLogged++
	if a.linesLogged%batch == 0 {
		time.Sleep(pause)
	}
}

func (a *auditor) logChanges(found []changes.Change) {
	for _, change := range found {
		a.say(change.Worse, change.Message, "change", change.Kind)
	}
}

// logVerdict logs an audit's summary if the summary or the audit's state differs from that of the previous audit. It
// also logs each of the report's Doubts that the previous report did not have. So an unchanged fabric adds nothing to
// the log.
func (a *auditor) logVerdict(now result) {
	var oldSummary string
	var oldDoubts []string
	if before := a.last.report; before != nil {
		oldSummary = before.Summary
		oldDoubts = before.Doubts()
	}
	if now.state != a.last.state || now.report.Summary != oldSummary {
		a.say(now.report.Severity != finding.OK, now.report.Summary, "audit", now.state)
	}
	for _, doubt := range now.report.Doubts() {
		if !slices.Contains(oldDoubts, doubt) {
			a.say(true, doubt)
		}
	}
}
