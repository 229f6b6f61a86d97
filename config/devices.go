package config

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"ipoib-agent/internal/base/glob"
	"ipoib-agent/internal/base/tomlfile"
	"ipoib-agent/mcast"
)

// Watches reports whether the devices list selects an InfiniBand device, such as mlx5_0, for the agent to watch. The
// name must match one of the list's globs, and none of those that start with "!".
func (c *Config) Watches(device string) bool {
	included := false
	for _, entry := range c.Devices {
		pattern, excludes := strings.CutPrefix(entry, "!")
		if glob.Match(pattern, device) {
			if excludes {
				return false
			}
			included = true
		}
	}
	return included
}

// WatchesPort reports whether the devices list selects a port's device, and does not exclude the port with an item such
// as "!mlx5_0/2".
func (c *Config) WatchesPort(port mcast.PortID) bool {
	return c.Watches(port.Device) && !slices.ContainsFunc(c.Devices, func(entry string) bool {
		pattern, excludes := strings.CutPrefix(entry, "!")
		return excludes && glob.Match(pattern, port.String())
	})
}

func isGlob(s string) bool {
	return glob.Valid(s) && !strings.ContainsAny(s, "/:, ") && s[0] != '!'
}

func deviceGlobs(value any) ([]string, error) {
	items := tomlfile.List(value)
	if len(items) == 0 {
		return nil, errors.New(`the list is empty, which leaves nothing to watch; ["*"] is all devices`)
	}
	var entries []string
	includesAny := false
	for _, item := range items {
		written, _ := plainString(item)
		entry, err := deviceEntry(written)
		if err != nil {
			return nil, fmt.Errorf("%s %w", tomlfile.Show(item), err)
		}
		entries = append(entries, entry)
		includesAny = includesAny || entry[0] != '!'
	}
	if !includesAny {
		entries = slices.Insert(entries, 0, "*")
	}
	return entries, nil
}

// deviceEntry validates one item of the devices list, and returns it without spaces around the name. The text of its
// error starts with a verb ("names a port; ..."), since the caller prints the item in front of it.
func deviceEntry(written string) (string, error) {
	name, excludes := strings.CutPrefix(written, "!")
	name = strings.TrimSpace(name)
	pattern, port, hasPort := strings.Cut(name, "/")
	number, err := strconv.ParseUint(port, 10, 8)
	switch {
	case !isGlob(pattern):
		return "", errors.New(`is not one device name or glob; write a list such as ["mlx5_*", "!mlx5_1", "!mlx5_2/2"]`)
	case hasPort && !excludes:
		return "", errors.New(`names a port; name the device, and leave out its other ports with "!", ` +
			`as in ["mlx4_0", "!mlx4_0/2"]`)
	case hasPort && (err != nil || number == 0 || port[0] == '0'):
		return "", errors.New("has no port number from 1 to 255 after the slash")
	case excludes:
		return "!" + name, nil
	}
	return name, nil
}
