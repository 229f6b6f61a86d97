// Package config reads the agent's TOML file.
package config

import (
	"strings"
	"time"

	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// DefaultPath is where the file is unless --config says otherwise.
const DefaultPath = "/etc/ipoib-agent/config.toml"

// A Config holds the validated settings of the configuration file. It is not changed once in use.
type Config struct {
	Policy       mcast.Policy // the policy of every broadcast group that no [[group]] table covers
	Groups       []Group
	Expectations []Expectation
	Interval     time.Duration
	Spread       time.Duration
	EnforceAfter time.Duration
	StatusSocket string

	// Devices has glob patterns for the names of the RDMA devices to watch. An entry that starts with "!" leaves out a
	// device ("!mlx5_1") or one port ("!mlx5_1/2"), wherever it stands in the list.
	Devices              []string
	SkipVirtualFunctions bool

	SATimeout      time.Duration
	SARetries      int
	MaxOutstanding int
	SAKeyFile      string // the file with the SA's key; used only for reading the whole fabric

	Fabric Fabric

	Listen        string
	WebConfigFile string

	// Warnings has a message for each min_group_rate that is not a valid rate, and was replaced by 10 Gb/s. Mellanox's
	// Windows driver (WinOF) falls back in the same way. The daemon starts with such a file, but refuses it at a
	// reload.
	Warnings []string
}

// A Group is a [[group]] table. It makes the agent join a partition's broadcast group, whether or not the host has an
// interface in that partition.
type Group struct {
	PKey   sa.PKey // the partition's P_Key, with the full-membership bit (0x8000) set
	Device string  // empty for every device
	Port   int     // 0 for every port
	Policy mcast.Policy
	// Optional is true if the entry does not make the agent join by itself. Its Policy then applies only where an
	// interface uses PKey.
	Optional bool
}

// Default returns the configuration of an empty file.
func Default() *Config {
	return &Config{
		Policy:         mcast.DefaultPolicy(),
		Interval:       30 * time.Second,
		Spread:         5 * time.Second,
		EnforceAfter:   5 * time.Minute,
		StatusSocket:   "/run/ipoib-agent/status.sock",
		Devices:        []string{"*"},
		SATimeout:      time.Second,
		SARetries:      2,
		MaxOutstanding: 16,
		Fabric:         Fabric{Interval: time.Minute, Pace: 4000},
		Listen:         ":19315",
	}
}

// PolicyOf returns the policy of a port's broadcast group in the partition pkey. That is the policy of the first
// [[group]] table with that P_Key that applies to the port, or else the general policy.
func (c *Config) PolicyOf(port mcast.PortID, pkey sa.PKey) mcast.Policy {
	for n := range c.Groups {
		g := &c.Groups[n]
		if g.PKey == pkey && g.Claims(port) {
			return g.Policy
		}
	}
	return c.Policy
}

// Claims reports whether the device and the port number of the [[group]] table g match a port. It does not look at the
// P_Key.
func (g *Group) Claims(port mcast.PortID) bool { return g.overlaps(port.Device, port.Number) }

// overlaps reports whether the [[group]] table g applies to a port of that device and number. Both in g and in the
// arguments, an empty device matches any device, and port 0 matches any port.
func (g *Group) overlaps(device string, port int) bool {
	return (g.Device == "" || device == "" || strings.EqualFold(g.Device, device)) &&
		(g.Port == 0 || port == 0 || g.Port == port)
}
