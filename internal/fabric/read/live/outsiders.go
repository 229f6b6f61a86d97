package live

import (
	"maps"
	"time"

	"ipoib-agent/sa"
)

// Outsiders remembers the ports that the SA had no path to in a partition, so that they are not members, or not full
// ones. OpenSM logs each query about such a port, so the query is repeated only once an hour, and not in every run. The
// zero value is ready to use. Only one run may use it at a time.
type Outsiders struct {
	asked map[membership]time.Time
}

type membership struct {
	pkey sa.PKey
	port sa.GUID
}

func (o *Outsiders) add(pkey sa.PKey, port sa.GUID, now time.Time) {
	if o.asked == nil {
		o.asked = map[membership]time.Time{}
	}
	maps.DeleteFunc(o.asked, func(m membership, _ time.Time) bool { return !o.has(m.pkey, m.port, now) })
	o.asked[membership{pkey, port}] = now
}

func (o *Outsiders) has(pkey sa.PKey, port sa.GUID, now time.Time) bool {
	asked, found := o.asked[membership{pkey, port}]
	return found && now.Sub(asked).Abs() < time.Hour
}
