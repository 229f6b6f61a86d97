package watch

import (
	"slices"
	"time"

	"ipoib-agent/internal/fabric/judge/changes"
)

// These limit how many changes a diary keeps, and how many host names those changes may have in all. They apply to each
// kind of change separately, so that hosts that reboot all day cannot push out the entry for a dead switch.
const (
	mostChangesOfAKind = 100
	mostHostsOfAKind   = 50_000
)

// A diary lists the fabric's changes of the last day. If there are too many, it keeps the newest and only counts the
// rest. The daemon's log has all changes. The diary's JSON is stored on disk.
type diary struct {
	Entries []entry `json:"changes"` // the newest first
	LeftOut []tally `json:"left_out,omitempty"`
}

// An entry is one change of the fabric, as a diary stores it.
type entry struct {
	changes.Change
	Secret bool `json:"secret,omitzero"` // the change can be seen only with the SA's key
}

// A tally counts the changes that happened in one hour and that a diary dropped because it was full.
type tally struct {
	Hour  time.Time `json:"hour"`
	Count int       `json:"count"`
}

// with returns a copy of the diary as of now: the changes in found are added, and those older than a day are dropped.
// Changes beyond the limits for their kind are only counted, in LeftOut.
func (d diary) with(found []changes.Change, now time.Time) diary {
	var all []entry
	for _, change := range found {
		change.Ports = nil
		all = append(all, entry{Change: change, Secret: change.NeedsKey})
	}
	all = append(all, d.Entries...)

	next := diary{Entries: []entry{}}
	for _, t := range d.LeftOut {
		if now.Sub(t.Hour) < changes.RecentFor+time.Hour {
			next.LeftOut = append(next.LeftOut, t)
		}
	}
	count := map[changes.Kind]int{}
	hosts := map[changes.Kind]int{}
	for _, e := range all {
		if now.Sub(e.Time) >= changes.RecentFor {
			continue
		}
		count[e.Kind]++
		hosts[e.Kind] += len(e.Hosts)
		if count[e.Kind] <= mostChangesOfAKind && hosts[e.Kind] <= mostHostsOfAKind {
			next.Entries = append(next.Entries, e)
		} else {
			next.leaveOut(e.Time)
		}
	}
	return next
}

func (d *diary) leaveOut(when time.Time) {
	hour := when.Truncate(time.Hour)
	n := slices.IndexFunc(d.LeftOut, func(t tally) bool { return t.Hour.Equal(hour) })
	if n < 0 {
		n = len(d.LeftOut)
		d.LeftOut = append(d.LeftOut, tally{Hour: hour})
	}
	d.LeftOut[n].Count++
}

// list returns the diary's changes. It includes those that only the SA's key shows only if withSecrets is true. leftOut
// counts the changes that are withheld as secret, and those that were dropped because the diary was full.
func (d diary) list(withSecrets bool) (shown []changes.Change, leftOut int) {
	shown = []changes.Change{}
	for _, e := range d.Entries {
		if withSecrets || !e.Secret {
			shown = append(shown, e.Change)
		} else {
			leftOut++
		}
	}
	for _, t := range d.LeftOut {
		leftOut += t.Count
	}
	return shown, leftOut
}
