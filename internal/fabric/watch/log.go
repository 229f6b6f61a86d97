package watch

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/judge/audit"
	"ipoib-agent/internal/fabric/judge/changes"
)

func (d *duty) say(bad bool, message string, args ...any) {
	level := slog.LevelInfo
	if bad {
		level = slog.LevelWarn
	}
	d.Log.Log(context.Background(), level, "fabric: "+message, args...)
}

// logChanges goes in batches, or a hall that loses its power would overflow the daemon's queue of lines.
func (d *duty) logChanges(found []changes.Change) {
	const batch, pause = 100, 10 * time.Millisecond
	for n, c := range found {
		if d.say(c.Worse, c.Message, "change", c.Kind); n%batch == batch-1 {
			time.Sleep(pause)
		}
	}
}

// logVerdict says only what differs from the audit before, so a fabric at rest adds nothing to the log.
func (d *duty) logVerdict(s state, now *audit.Report) {
	before := d.report
	if before == nil {
		before = new(audit.Report)
	}
	if s != d.state || now.Summary != before.Summary {
		d.say(now.Severity != finding.OK, now.Summary, "audit", s)
	}
	told := before.Doubts()
	for _, doubt := range now.Doubts() {
		if !slices.Contains(told, doubt) {
			d.say(true, doubt)
		}
	}
}
