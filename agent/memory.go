package agent

import (
	"context"
	"time"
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

// saveMemory keeps the state file up to date. It has a goroutine of its own, so
// that a slow disk delays no port.
func (a *Agent) saveMemory(ctx context.Context, upToDate bool) {
	logged := false
	save := func() {
		err := a.memory.Save(time.Now())
		if err != nil && !logged {
			a.log.Warn("cannot save the groups that were seen; trying again every minute", "error", err)
		}
		upToDate, logged = err == nil, err != nil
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
