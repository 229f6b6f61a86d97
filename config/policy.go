package config

import (
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// PolicyOf returns the policy of one group of a port.
func (c *Config) PolicyOf(port mcast.PortID, pkey sa.PKey) mcast.Policy {
	for n := range c.Groups {
		if g := &c.Groups[n]; g.PKey == pkey && g.Claims(port) {
			return g.Policy
		}
	}
	return c.Policy
}
