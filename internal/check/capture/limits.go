package capture

import (
	"errors"
	"fmt"
	"path"
	"strings"

	"ipoib-agent/internal/base/source"
)

// These limit the host that a saved check may describe. Even a small file can name many ports and interfaces, and
// replaying it does some work for each pair of a port and an interface. The limits are several times what the largest
// hosts have. No limit on [[group]] tables is needed here, since package agent has one.
const (
	maxPorts      = 4096
	maxInterfaces = 8192
	maxAddresses  = 16384
	maxPairs      = 1 << 23 // the number of ports times the number of interfaces
	maxEntries    = 1 << 16 // the names in all saved directory listings together
	maxSiblings   = 32      // the ports of one device, and the devices of one PCI function
)

// validate refuses a loaded Capture that no real host could have produced, or that names so many ports, interfaces or
// addresses that replaying it would take too long.
func (c *Capture) validate() error {
	if c.Root != "" && len(c.Kernel.Folders) == 0 || c.Root == "" && len(c.Simulator.Scans) == 0 {
		return errors.New("it has nothing of a host")
	}
	var n counts
	for _, scan := range c.Simulator.Scans {
		n.ports += len(scan.Value.Ports) + len(scan.Value.Unwatched)
		n.interfaces += len(scan.Value.Interfaces)
	}
	for _, list := range c.Kernel.Addresses {
		n.addresses += len(list.Value)
	}
	for dir, folder := range c.Kernel.Folders {
		if err := checkEntries(dir, folder.Value); err != nil {
			return err
		}
		n.addFolder(dir, len(folder.Value))
	}
	return n.check()
}

func checkEntries(dir string, names []string) error {
	seen := make(map[string]bool, len(names))
	for _, name := range names {
		if seen[name] || strings.Contains(name, "/") {
			return fmt.Errorf("the folder %q cannot have such an entry as %q", dir, name)
		}
		seen[name] = true
	}
	return nil
}

type counts struct{ devices, ports, interfaces, addresses, entries, siblings int }

func (n *counts) addFolder(dir string, entries int) {
	n.entries += entries
	switch path.Base(dir) {
	case "infiniband":
		n.devices += entries
	case "net":
		n.interfaces += entries
	case "ports":
		n.ports += entries
		n.siblings = max(n.siblings, entries)
	case "..":
		n.siblings = max(n.siblings, entries)
	}
}

func (n *counts) check() error {
	ports := max(n.ports, n.devices) // a device whose ports cannot be listed counts as one port
	for _, c := range []struct {
		what         string
		count, limit int
	}{
		{"ports", ports, maxPorts},
		{"network interfaces", n.interfaces, maxInterfaces},
		{"pairs of a port and an interface", ports * n.interfaces, maxPairs},
		{"IP addresses", n.addresses, maxAddresses},
		{"files and devices", n.entries, maxEntries},
		{"ports or devices on one adapter", n.siblings, maxSiblings},
	} {
		if c.count > c.limit {
			return fmt.Errorf("it has %w", source.TooMany(c.what, c.limit))
		}
	}
	return nil
}
