package config

import (
	"fmt"
	"slices"
	"time"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/tomlfile"
)

// maxWatchers limits the hosts in fabric.watchers, each of which regularly reads the whole fabric from the SA.
// Thousands of hosts may share one configuration, and would overload the SA if they all did that.
const maxWatchers = 4

// Fabric is the [fabric] table: who watches the whole fabric, and how.
type Fabric struct {
	Watchers    []string // the hosts whose daemons watch the whole fabric, by their short names in lower case
	Interval    time.Duration
	ExpectHosts string // the hosts that should be on the fabric, as a Slurm host list
	// Pace is the most requests a second that are sent to the SA to read the whole fabric, by the daemon or by a
	// command such as `fabric`.
	Pace int

	// ExpectFile and NodeNameMap are absolute paths, or empty for no file. The files need to exist only on the hosts
	// that read the whole fabric.
	ExpectFile  string
	NodeNameMap string
}

func fabricKeys(f *Fabric) tomlfile.Keys {
	return tomlfile.Keys{
		"watchers":      tomlfile.Into(&f.Watchers, watchers),
		"interval":      tomlfile.Into(&f.Interval, tomlfile.Duration(time.Second, 24*time.Hour)),
		"expect_hosts":  tomlfile.Into(&f.ExpectHosts, hostList),
		"expect_file":   tomlfile.Into(&f.ExpectFile, wholePath("/etc/ipoib-agent/expect.toml")),
		"node_name_map": tomlfile.Into(&f.NodeNameMap, wholePath("/etc/opensm/ib-node-name-map")),
		"pace":          tomlfile.Into(&f.Pace, tomlfile.Integer[int](10, 20_000)),
	}
}

func watchers(value any) ([]string, error) {
	var names []string
	for _, item := range tomlfile.List(value) {
		name, _ := plainString(item)
		if !hostlist.IsName(name) {
			return nil, fmt.Errorf(`%s is not the name of one host; write a list such as ["mgmt1", "mgmt2"]`,
				tomlfile.Show(item))
		}
		name = hostlist.Key(name)
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
		if len(names) > maxWatchers {
			return nil, fmt.Errorf("more than the limit of %d hosts; each one adds to the subnet manager's load",
				maxWatchers)
		}
	}
	return names, nil
}

func hostList(value any) (string, error) {
	list, err := plainString(value)
	if err == nil && list != "" {
		_, err = hostlist.Expand(list)
	}
	return list, err
}
