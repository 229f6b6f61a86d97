package watch

import (
	"time"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/judge/changes"
)

const (
	// A scheduler may keep a host off for longer than the losses of its ports are kept.
	rememberOffFor = 90 * 24 * time.Hour
	mostOffHosts   = 50_000
)

// offHosts says since when each host has had no port on the fabric, by the key of its
// name. Its JSON is a stored format.
type offHosts map[string]time.Time

// updated returns the hosts that are off after a history's last snapshot. It does not change off.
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
