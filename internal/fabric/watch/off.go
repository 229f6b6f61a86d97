package watch

import (
	"time"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/judge/changes"
)

const (
	// rememberOffFor is how long a host is remembered as switched off. It is longer than a changes.Loss is kept,
	// because a job scheduler may keep an idle host powered off for months.
	rememberOffFor = 90 * 24 * time.Hour
	mostOffHosts   = 50_000
)

// offHosts says since when each host has had no port on the fabric. The map's key is the hostlist.Key of the host's
// name. Its JSON is stored on disk.
type offHosts map[string]time.Time

// updated returns a new map of the hosts that are off now: those in off and those that history has seen lose a port. It
// leaves out each host that has a port on the fabric or has been off for rememberOffFor, and holds at most
// mostOffHosts. It does not change off.
func (off offHosts) updated(history *changes.History, now time.Time) offHosts {
	next := offHosts{}
	note := func(host string, since time.Time) {
		isOff := host != "" && history.Known().PortsOf(host) == nil
		if isOff && now.Sub(since) < rememberOffFor && len(next) < mostOffHosts {
			next[hostlist.Key(host)] = since
		}
	}
	for host, since := range off {
		note(host, since)
	}
	for _, loss := range history.Losses {
		note(loss.Host, loss.Since)
	}
	return next
}
