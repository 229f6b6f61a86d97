package agent

import (
	"context"
	"slices"
	"time"

	"ipoib-agent/internal/host/memory"
	"ipoib-agent/sa"
)

// How soon the state file is tried again, after it could not be read or written.
const stateFileRetry = time.Minute

func (a *Agent) loadMemory() (ok bool) {
	err := a.memory.Load()
	if err != nil {
		a.log.Warn("cannot read the groups that were seen before; going on without them", "error", err)
	}
	return err == nil
}

// saveMemory writes the groups' remembered values to the state file whenever they change, until ctx ends. It has a
// goroutine of its own, so that a slow disk delays no port. If upToDate is false, as after a failed load, it also saves
// after stateFileRetry without any change.
func (a *Agent) saveMemory(ctx context.Context, upToDate bool) {
	logged := false
	save := func() {
		err := a.memory.Save(time.Now())
		if err != nil && !logged {
			a.log.Warn("cannot save the groups that were seen; trying again every minute", "error", err)
		}
		upToDate = err == nil
		logged = err != nil
	}
	for {
		var retry <-chan time.Time
		if !upToDate {
			retry = time.After(stateFileRetry)
		}
		select {
		case <-a.memory.Unsaved():
			save()
		case <-retry:
			save()
		case <-ctx.Done():
			if !upToDate || len(a.memory.Unsaved()) > 0 {
				save()
			}
			return
		}
	}
}

func (v *view) memoryKey(g *group) memory.Key {
	return memory.Key{GUID: v.port.GID.GUID(), PKey: g.pkey}
}

// forgetRetired forgets the remembered group of a partition that the port has left for good, so that a new partition
// with the same P_Key does not inherit the group's values. One bad sweep of the SM can also remove a P_Key, so the
// P_Key must have been missing from the port's table for 100 of the configured intervals.
func (v *view) forgetRetired(remembered []sa.PKey, now time.Time) {
	const intervals = 100
	before := v.keyMissingSince
	v.keyMissingSince = make(map[sa.PKey]time.Time)
	for _, pkey := range remembered {
		inTable := slices.Contains(v.detail.PKeys, pkey) || slices.Contains(v.detail.PKeys, pkey.Base())
		since := earliest(before[pkey], now)
		switch {
		case inTable, v.detail.Unreadable != "":
		case now.Sub(since) >= intervals*v.scan.config.Interval:
			v.memory.Forget(memory.Key{GUID: v.port.GID.GUID(), PKey: pkey})
		default:
			v.keyMissingSince[pkey] = since
		}
	}
}
