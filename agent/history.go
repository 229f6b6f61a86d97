package agent

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"ipoib-agent/mcast"
)

// A history is what the daemon remembers of a group's past decisions.
type history struct {
	last      mcast.Decision // never the pending one
	since     time.Time
	member    bool      // when that was last known
	darkSince time.Time // it has been a member without carrier since then
	tally     tally
}

// A tally is shared with reports, so changes is replaced, never written to.
type tally struct {
	changes map[verdict]uint64
	losses  uint64
}

type verdict struct {
	action mcast.Action
	reason mcast.Reason
}

// heard notes a fresh answer. A member that had to join had been thrown out.
func (h *history) heard(answer mcast.Answer) {
	if answer.Joined {
		h.setMember(false)
		h.darkSince = time.Time{}
	}
}

func (h *history) setMember(member bool) {
	if h.member && !member {
		h.tally.losses++
	}
	h.member = member
}

// carrierOwed returns since when the kernel could have had carrier and has not.
func (h *history) carrierOwed(f *mcast.Facts, now time.Time) time.Time {
	switch {
	case !f.Answer.Member || !f.Interface.NoCarrier:
		h.darkSince = time.Time{}
	case h.darkSince.IsZero():
		h.darkSince = now
	}
	return h.darkSince
}

// record completes an entry with its past. If it is news, it logs it and says so.
func (h *history) record(e *Entry, now time.Time, log *slog.Logger) (news bool) {
	defer func() { e.tally = h.tally }()
	if e.Reason == mcast.Pending {
		return false
	}
	if e.Action == mcast.Skip {
		h.member = false // leaving on the administrator's word is no loss
	} else if e.Member != nil {
		h.setMember(*e.Member)
	}
	last, v := h.last, verdict{e.Action, e.Reason}
	if v != (verdict{last.Action, last.Reason}) {
		changes := map[verdict]uint64{}
		maps.Copy(changes, h.tally.changes)
		changes[v]++
		h.since, h.tally.changes = now, changes
		news = true
	}
	h.last, e.Since = e.Decision, h.since.UTC().Truncate(time.Millisecond)

	if news = news || e.Message != last.Message || e.In() != last.In(); news {
		level := slog.LevelWarn
		if e.Action == mcast.Skip || e.In() && e.Action != mcast.Refuse {
			level = slog.LevelInfo
		}
		e.log(log, level, e.Message, e.Hint, "decision", e.Action, "reason", e.Reason)
	}
	for _, warning := range e.Warnings {
		if !slices.Contains(last.Warnings, warning) {
			e.log(log, slog.LevelWarn, warning.Message, warning.Hint, "warning", warning.Code)
		}
	}
	return news || !slices.Equal(last.Warnings, e.Warnings)
}

func (e *Entry) log(log *slog.Logger, level slog.Level, message, hint string, what ...any) {
	var args []any
	add := func(key, value string) {
		if value != "" {
			args = append(args, key, value)
		}
	}
	add("pkey", e.PKey)
	add("interface", e.Interface)
	args = append(args, what...)
	add("hint", hint)
	log.Log(context.Background(), level, message, args...)
}
