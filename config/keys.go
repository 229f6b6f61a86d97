package config

import (
	"math"
	"time"

	"ipoib-agent/internal/base/tomlfile"
	"ipoib-agent/internal/ib/ibtoml"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// maxGroups limits the [[group]] tables of a file. A port has at most a few hundred partitions, but one file may list
// the groups of many hosts.
const maxGroups = 4096

// read builds a Config from the valid keys of a TOML file. Each invalid key is added to the problems that
// file collects.
func read(file *tomlfile.File) *Config {
	c := Default()
	var groups, expectations []*tomlfile.Table
	watchVirtual := true

	saKeys := tomlfile.Keys{
		"timeout":         tomlfile.Into(&c.SATimeout, tomlfile.Duration(time.Millisecond, time.Minute)),
		"retries":         tomlfile.Into(&c.SARetries, tomlfile.Integer[int](0, 10)),
		"max_outstanding": tomlfile.Into(&c.MaxOutstanding, tomlfile.Integer[int](1, 128)),
		"key_file":        tomlfile.Into(&c.SAKeyFile, wholePath("/etc/ipoib-agent/sa.key")),
	}
	metricsKeys := tomlfile.Keys{
		"listen":          tomlfile.Into(&c.Listen, listenAddress),
		"web_config_file": tomlfile.Into(&c.WebConfigFile, plainString),
	}
	keys := policyKeys(&c.Policy)
	keys["interval"] = tomlfile.Into(&c.Interval, tomlfile.Duration(time.Second, time.Hour))
	keys["spread"] = tomlfile.Into(&c.Spread, tomlfile.Duration(0, time.Minute))
	keys["enforce_after"] = tomlfile.Into(&c.EnforceAfter, tomlfile.Duration(0, 7*24*time.Hour))
	keys["status_socket"] = tomlfile.Into(&c.StatusSocket, socketPath)
	keys["devices"] = tomlfile.Into(&c.Devices, deviceGlobs)
	keys["virtual_functions"] = tomlfile.Into(&watchVirtual, tomlfile.Bool)
	keys["sa"] = tomlfile.Subtable("sa", saKeys)
	keys["metrics"] = tomlfile.Subtable("metrics", metricsKeys)
	keys["fabric"] = tomlfile.Subtable("fabric", fabricKeys(&c.Fabric))
	keys["group"] = tomlfile.Entries(&groups, "group", maxGroups)
	keys["expect"] = tomlfile.Entries(&expectations, "expect", maxExpectations)

	file.Learn("at the top of the file, above every [table]", keys)
	file.Learn("under [sa]", saKeys)
	file.Learn("under [metrics]", metricsKeys)
	file.Learn("under [fabric]", fabricKeys(new(Fabric)))
	file.Learn("in a [[group]]", groupKeys(file, new(Group)))
	file.Learn("in an [[expect]]", expectationKeys(file, new(Expectation)))

	file.Top.Apply(keys)
	c.warnOfInvalidMinimum(file.Top, &c.Policy)
	c.SkipVirtualFunctions = !watchVirtual
	if c.Spread > c.Interval && file.Top.Has("spread") {
		file.Top.Problemf("spread", "%s must not be longer than interval, which is %s", c.Spread, c.Interval)
	}
	c.Spread = min(c.Spread, c.Interval)

	// Groups inherit the policy, so they are read when it is complete.
	c.readGroups(file, groups)
	c.Expectations = readExpectations(file, expectations)
	return c
}

// policyKeys returns the Setters of the TOML keys that fill p. These keys may stand at the top of the file, where they
// apply to all groups, and again in a [[group]].
func policyKeys(p *mcast.Policy) tomlfile.Keys {
	return tomlfile.Keys{
		"min_group_rate":          minimumRate(p),
		"bypass_check_bcast_rate": tomlfile.Into(&p.Bypass, tomlfile.Bool),
		"create":                  tomlfile.Into(&p.Create, tomlfile.Bool),
		"join_slow_group":         tomlfile.Into(&p.JoinSlowGroup, tomlfile.Bool),
		"enforce":                 tomlfile.Into(&p.Enforce, tomlfile.Bool),
		"ignore_warnings":         warningCodes(&p.Ignored),

		"mtu":  noting(&p.Written.MTU, tomlfile.Into(&p.MTU, ibtoml.MTU)),
		"qkey": noting(&p.Written.QKey, tomlfile.Into(&p.QKey, tomlfile.Integer[uint32](0, math.MaxUint32))),
		"sl":   noting(&p.Written.SL, tomlfile.Into(&p.SL, tomlfile.Integer[uint8](0, 15))),
	}
}

// noting wraps the Setter set, so that *written becomes true if the configuration file contains the Setter's key.
func noting(written *bool, set tomlfile.Setter) tomlfile.Setter {
	return func(value any) error {
		*written = true
		return set(value)
	}
}

// warnOfInvalidMinimum adds a warning if the table itself sets min_group_rate, and the value is not a valid InfiniBand
// rate. A table that only inherits the invalid value gets no warning.
func (c *Config) warnOfInvalidMinimum(table *tomlfile.Table, p *mcast.Policy) {
	if p.InvalidMin != "" && table.Has("min_group_rate") {
		c.Warnings = append(c.Warnings, table.Remark("min_group_rate", p.InvalidMin))
	}
}

func groupKeys(file *tomlfile.File, g *Group) tomlfile.Keys {
	keys := policyKeys(&g.Policy)
	keys["pkey"] = tomlfile.Into(&g.PKey, ibtoml.PKey(file))
	keys["optional"] = tomlfile.Into(&g.Optional, tomlfile.Bool)
	keys["device"] = tomlfile.Into(&g.Device, deviceName)
	keys["port"] = tomlfile.Into(&g.Port, tomlfile.Integer[int](1, 254))
	return keys
}

func (c *Config) readGroups(file *tomlfile.File, entries []*tomlfile.Table) {
	valid := map[sa.PKey][]int{} // for each P_Key, the indexes in c.Groups of its [[group]] tables with valid keys
	for i, entry := range entries {
		g := Group{Policy: c.Policy}
		entry.Apply(groupKeys(file, &g))
		c.warnOfInvalidMinimum(entry, &g.Policy)
		c.Groups = append(c.Groups, g)
		if !entry.Has("pkey") {
			entry.Problemf("", "has no pkey; write one such as pkey = 0x8001")
		}
		if entry.Faulty() {
			continue
		}
		for _, other := range valid[g.PKey] {
			if c.Groups[other].overlaps(g.Device, g.Port) {
				entry.Problemf("", "it and [[group]] %d both claim pkey %s on the same port; "+
					"merge them, or give each its own device or port", other+1, g.PKey)
				break
			}
		}
		valid[g.PKey] = append(valid[g.PKey], i)
	}
}
