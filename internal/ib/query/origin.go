package query

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A Host is the machine that asks.
type Host interface {
	Scan(watches func(device string) bool) host.Inventory
	Port(mcast.PortID) mcast.Port
	Inspect(id mcast.PortID, wanted []sa.PKey) host.Detail
	Dial(mcast.PortID) (sa.Transport, error)
}

// An Origin is the port of this host from which the SA is asked.
type Origin struct {
	Port       mcast.Port
	PKeys      []sa.PKey        // its whole table
	Others     []mcast.Port     // the host's other ports that could ask
	Interfaces []host.Interface // of the whole host

	host Host
}

// Choose returns the first Active port that Fits want.
// If pkey is not 0 the port must be in that partition, best as a full member.
func Choose(h Host, cfg *config.Config, want mcast.PortID, pkey sa.PKey) (*Origin, error) {
	watches := cfg.Watches
	if want.Device != "" {
		watches = func(string) bool { return true }
	}
	inventory := h.Scan(watches)
	if inventory.Problem != nil {
		return nil, inventory.Problem
	}
	ports, err := usablePorts(h, inventory, cfg, want)
	if err != nil {
		return nil, err
	}
	var best *Origin
	for i, port := range ports {
		detail := h.Inspect(port.PortID, everyPKey())
		if detail.Unreadable != "" { // part of the table would hide partitions
			return nil, fmt.Errorf("%v: %s", port.PortID, detail.Unreadable)
		}
		v := &Origin{port, detail.PKeys, slices.Concat(ports[:i], ports[i+1:]), inventory.Interfaces, h}
		if pkey == 0 || slices.Contains(v.PKeys, pkey.Full()) {
			return v, nil
		}
		if best == nil && slices.Contains(v.PKeys, pkey.Base()) {
			best = v
		}
	}
	if best == nil {
		return nil, NotInPartition(ports[0].PortID, pkey)
	}
	return best, nil
}

// Fits reports whether a port is one that was asked for. A zero field of want fits any.
func Fits(id, want mcast.PortID) bool {
	return strings.EqualFold(cmp.Or(want.Device, id.Device), id.Device) && cmp.Or(want.Number, id.Number) == id.Number
}

// NotInPartition is the error for a port that is asked about another's partition.
func NotInPartition(port mcast.PortID, pkey sa.PKey) error {
	return fmt.Errorf("%v is not in partition %v, and the SA shows a port only its own partitions; run this on a full member of %[2]v", port, pkey)
}

// usablePorts returns the ports that can reach an SA, with virtual functions last.
func usablePorts(h Host, inventory host.Inventory, cfg *config.Config, want mcast.PortID) ([]mcast.Port, error) {
	var physical, virtual []mcast.Port
	var unusable []string
	for _, id := range inventory.Ports {
		if !Fits(id, want) {
			continue
		}
		if want.Device == "" && (!cfg.WatchesPort(id) || cfg.SkipVirtualFunctions && inventory.Virtual[id.Device]) {
			continue
		}
		port := h.Port(id)
		port.Virtual = inventory.Virtual[id.Device]
		switch why := whyUnusable(&port); {
		case why != "":
			unusable = append(unusable, fmt.Sprintf("%v %s", id, why))
		case port.Virtual:
			virtual = append(virtual, port)
		default:
			physical = append(physical, port)
		}
	}
	const shown = 5
	switch ports := append(physical, virtual...); {
	case len(ports) > 0:
		return ports, nil
	case len(unusable) > 0:
		return nil, fmt.Errorf("no port can ask the SA: %s; `ipoib-agent check` says more", text.List(unusable, shown))
	default:
		return nil, errors.New("this host has no such port, or the configuration leaves it out; `ibstat` lists the ports")
	}
}

func whyUnusable(port *mcast.Port) string {
	switch {
	case port.Unreadable != "":
		return "cannot be read"
	case port.LinkLayer != mcast.InfiniBand:
		return "is not InfiniBand"
	case port.ManagementOnly:
		return "carries only subnet management"
	case port.State <= mcast.Down:
		return "is down"
	case port.State != mcast.Active || port.SMLID == 0:
		return "has no subnet manager"
	}
	return ""
}

// everyPKey makes a host read a P_Key table to its end: Inspect stops as soon as
// it has found all the keys that it was asked for.
func everyPKey() []sa.PKey {
	var keys []sa.PKey
	for key := sa.DefaultPKey; key.Base() != 0; key-- {
		keys = append(keys, key)
	}
	return keys
}
