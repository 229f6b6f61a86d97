package lab

import (
	"regexp"
	"strconv"

	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// The functions in this file query the SA with saquery, so that tests do not rely only on this project's own SA client.
// They run saquery on the node in question, since the SA tells a port only about its own partitions.

var rateField = regexp.MustCompile(`(?m)^\s*rate\.+0x([0-9a-f]+)`)

// GroupRate returns the rate of a partition's broadcast group, or 0 if there is none.
func (f *Fabric) GroupRate(node string, pkey sa.PKey) rate.Rate {
	f.tb.Helper()
	return f.queryRate(node, pkey)
}

// IsMember reports whether a node's port is in a partition's broadcast group.
func (f *Fabric) IsMember(node string, pkey sa.PKey) bool {
	f.tb.Helper()
	return f.queryRate(node, pkey, "--gid", f.Port(node).GID.String()) != 0
}

func (f *Fabric) queryRate(node string, pkey sa.PKey, args ...string) rate.Rate {
	f.tb.Helper()
	args = append([]string{"MCMR", "-t", "30000", "--mgid", mcast.BroadcastMGID(pkey).String()}, args...)
	match := rateField.FindStringSubmatch(f.Run(node, "saquery", args...))
	if match == nil {
		return 0
	}
	selected, err := strconv.ParseUint(match[1], 16, 8)
	must(f.tb, err)
	return rate.Rate(selected & 0x3f)
}
