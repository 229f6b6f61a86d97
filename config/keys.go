package config

import (
	"fmt"
	"math"
	"time"

	"ipoib-agent/mcast"
)

// A port has at most a few hundred partitions; a file may serve many hosts.
const maxGroups = 4096

func (k *checker) config(document map[string]any) *Config {
	c := Default()
	var groups any
	watchVirtual := true
	spreadIsSet := false

	keys := k.policyKeys("", &c.Policy)
	keys["interval"] = into(&c.Interval, duration(time.Second, time.Hour))
	keys["spread"] = noting(&spreadIsSet, into(&c.Spread, duration(0, time.Minute)))
	keys["enforce_after"] = into(&c.EnforceAfter, duration(0, 7*24*time.Hour))
	keys["status_socket"] = into(&c.StatusSocket, socketPath)
	keys["devices"] = into(&c.Devices, deviceGlobs)
	keys["virtual_functions"] = into(&watchVirtual, boolean)
	keys["expect"] = func(v any) error { c.Expectations = k.expectations(v); return nil } //nolint:unparam // every setter has this type
	keys["sa"] = k.subtable("sa", setters{
		"timeout":         into(&c.SATimeout, duration(time.Millisecond, time.Minute)),
		"retries":         into(&c.SARetries, integer[int](0, 10)),
		"max_outstanding": into(&c.MaxOutstanding, integer[int](1, 128)),
		"key_file":        into(&c.SAKeyFile, keyFile),
	})
	keys["metrics"] = k.subtable("metrics", setters{
		"listen":          into(&c.Listen, listenAddress),
		"web_config_file": into(&c.WebConfigFile, quoted),
	})
	// Groups inherit the policy, so they are read once it is complete.
	keys["group"] = func(v any) error { groups = v; return nil } //nolint:unparam // every setter has this type
	k.learn("at the top of the file, above every [table]", keys)
	keys["fabric"] = k.subtable("fabric", fabricKeys(&c.Fabric)) // after learn, so that a stray interval is sent to the top
	k.learn("in a [[group]]", k.groupKeys("", new(Group)))
	k.learn("in an [[expect]]", k.expectationKeys(new(Expectation)))
	k.table("", document, keys)
	c.SkipVirtualFunctions = !watchVirtual

	if c.Spread > c.Interval {
		if spreadIsSet {
			k.problem("spread", "%s must not be longer than interval, which is %s", c.Spread, c.Interval)
		}
		c.Spread = c.Interval
	}
	if groups != nil {
		c.Groups = k.groups(groups, c.Policy)
	}
	return c
}

// policyKeys are the keys that a [[group]] may override.
func (k *checker) policyKeys(prefix string, p *mcast.Policy) setters {
	return setters{
		"min_group_rate": func(v any) (err error) {
			if p.MinRate, p.InvalidMin, err = minimumRate(v); p.InvalidMin != "" {
				k.warnings = append(k.warnings, fmt.Sprintf("%s: %smin_group_rate: %s", k.file, prefix, p.InvalidMin))
			}
			// In WinOF, 0 means "not set".
			p.Written.MinRate = scalar(v) != "0" && p.InvalidMin == ""
			return err
		},
		"bypass_check_bcast_rate": into(&p.Bypass, boolean),
		"create":                  into(&p.Create, boolean),
		"join_slow_group":         into(&p.JoinSlowGroup, boolean),
		"enforce":                 into(&p.Enforce, boolean),
		"mtu":                     noting(&p.Written.MTU, into(&p.MTU, mtu)),
		"qkey":                    noting(&p.Written.QKey, into(&p.QKey, integer[uint32](0, math.MaxUint32))),
		"sl":                      noting(&p.Written.SL, into(&p.SL, integer[uint8](0, 15))),
		"ignore_warnings":         warningCodes(&p.Ignored),
	}
}

func (k *checker) groupKeys(prefix string, g *Group) setters {
	keys := k.policyKeys(prefix, &g.Policy)
	keys["pkey"] = into(&g.PKey, k.pkey)
	keys["optional"] = into(&g.Optional, boolean)
	keys["device"] = into(&g.Device, deviceName)
	keys["port"] = into(&g.Port, integer[int](1, 254))
	return keys
}

func (k *checker) groups(value any, inherited mcast.Policy) []Group {
	tables := k.tables("group", value, maxGroups)
	groups := make([]Group, len(tables))
	sound := make([]bool, len(tables))
	for i, table := range tables {
		g, name := &groups[i], fmt.Sprintf("[[group]] %d", i+1)
		g.Policy = inherited
		before := len(k.problems)
		if seen := k.table(name+": ", table, k.groupKeys(name+": ", g)); !seen["pkey"] {
			k.problem(name, "has no pkey; write one such as pkey = 0x8001")
		}
		sound[i] = len(k.problems) == before
		for j := range i {
			if other := &groups[j]; sound[i] && sound[j] && other.PKey == g.PKey && other.overlaps(g.Device, g.Port) {
				k.problem(name, "it and [[group]] %d both claim pkey %s on the same port; merge them, or give each its own device or port", j+1, g.PKey)
				break
			}
		}
	}
	return groups
}
