package watch

import (
	"encoding/json"
	"sync"
	"time"

	"ipoib-agent/internal/fabric/judge/audit"
	"ipoib-agent/internal/fabric/judge/changes"
)

// A page is the JSON document that a watcher serves. It has the report of the `fabric` command, and what only a
// watcher knows, such as recent changes.
type page struct {
	*audit.Report
	Audit          state            `json:"audit"`
	Time           time.Time        `json:"time"`
	Changes        []changes.Change `json:"changes,omitzero"`
	ChangesLeftOut int              `json:"changes_left_out,omitzero"`
	Gone           []changes.Loss   `json:"gone,omitempty"`
	Withheld       bool             `json:"withheld,omitzero"` // data that only the SA's key shows was left out
}

// pages returns two functions that render the last audit as JSON: whole renders all of it, and open leaves out what
// only the SA's key shows. open is nil if the SA shows nothing without its key. The functions run on an HTTP client's
// goroutine when the JSON is first requested, so they use no data that a later audit modifies.
func (a *auditor) pages(now time.Time) (whole, open func() ([]byte, error)) {
	last := a.last
	gone := recentLosses(a.history.Losses, now)
	day := a.diary.with(nil, now)
	write := func(report *audit.Report, withSecrets bool) ([]byte, error) {
		p := page{Report: report, Audit: last.state, Time: last.ended.UTC().Truncate(time.Second), Gone: gone}
		p.Changes, p.ChangesLeftOut = day.list(withSecrets)
		if len(p.Changes) == 0 && (last.state == failed || last.state == partial || p.ChangesLeftOut > 0) {
			p.Changes = nil // some changes may be unseen or left out, and an empty list would claim there were none
		}
		p.Withheld = report != last.report
		return json.MarshalIndent(p, "", "  ")
	}

	whole = sync.OnceValues(func() ([]byte, error) { return write(last.report, true) })
	if a.allNeedsTheKey() {
		return whole, nil
	}
	open = sync.OnceValues(func() ([]byte, error) {
		if last.model == nil || !last.model.From.Keyed {
			return write(last.report, false)
		}
		return write(withoutSecrets(last.report, last.model), false)
	})
	return whole, open
}

// allNeedsTheKey reports whether the SA gives no table without its key. Everything that the watcher remembers is
// then secret. The stored snapshot is consulted too, so that this stays true while the audits fail.
func (a *auditor) allNeedsTheKey() bool {
	nowDoes := a.last.model != nil && a.last.model.From.NeedsKey
	return nowDoes || a.store.snapshot != nil && a.store.snapshot.From.NeedsKey
}

// recentLosses returns the switches, groups, subnet managers and ports, in that order, that disappeared in the last day
// and are not marked Unwanted. It leaves out the lost ports' P_Keys, which may be secret.
func recentLosses(losses []changes.Loss, now time.Time) []changes.Loss {
	var recent []changes.Loss
	kinds := []changes.LossKind{changes.LostSwitch, changes.LostGroup, changes.LostManager, changes.LostPort}
	for _, kind := range kinds {
		recent = append(recent, changes.Recent(losses, kind, now)...)
	}
	for i := range recent {
		recent[i].Memberships = changes.Memberships{}
	}
	return recent
}
