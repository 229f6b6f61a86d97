package config

import (
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"ipoib-agent/internal/base/hostlist"
)

// One file may serve thousands of hosts. They must not all audit one subnet manager.
const maxWatchers = 4

// Fabric is the [fabric] table: who watches the whole fabric, and how.
type Fabric struct {
	Watchers    []string // short host names, in lower case
	Interval    time.Duration
	ExpectHosts string // in Slurm's form
	Pace        int    // requests a second, for the commands too
}

func fabricKeys(f *Fabric) setters {
	return setters{
		"watchers":     into(&f.Watchers, watchers),
		"interval":     into(&f.Interval, duration(time.Second, 24*time.Hour)),
		"expect_hosts": into(&f.ExpectHosts, hostList),
		"pace":         into(&f.Pace, integer[int](10, 20_000)),
	}
}

func watchers(value any) (names []string, _ error) {
	for _, item := range asList(value) {
		name, _ := quoted(item)
		if !hostlist.IsName(name) {
			return nil, fmt.Errorf(`%s is not the name of one host; write a list such as ["mgmt1", "mgmt2"]`, show(item))
		}
		if name = hostlist.Key(name); !slices.Contains(names, name) {
			names = append(names, name)
		}
		if len(names) > maxWatchers {
			return nil, fmt.Errorf("more than the limit of %d hosts; each one adds to the subnet manager's load", maxWatchers)
		}
	}
	return names, nil
}

func hostList(value any) (string, error) {
	list, err := quoted(value)
	if err == nil && list != "" {
		_, err = hostlist.Expand(list)
	}
	return list, err
}

// keyFile never shows the value, which may be the key itself.
func keyFile(value any) (string, error) {
	path, err := quoted(value)
	if err != nil || path != "" && !filepath.IsAbs(path) {
		return "", fmt.Errorf("must be the whole path of a file that holds the key, such as %q", "/etc/ipoib-agent/sa.key")
	}
	return path, nil
}
