package query

import (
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

// A Host gives access to the local machine's ports: it lists them, reads their state, and opens one for SA requests.
type Host interface {
	Scan(watches func(device string) bool) host.Inventory
	Port(mcast.PortID) mcast.Port
	Inspect(id mcast.PortID, wanted []sa.PKey) host.Detail
	Dial(mcast.PortID) (sa.Transport, error)
}

// An Origin is the port of this host from which the SA is asked.
type Origin struct {
	Port       mcast.Port
	PKeys      []sa.PKey        // the port's whole P_Key table
	Others     []mcast.Port     // the host's other ports that could reach an SA
	Interfaces []host.Interface // the IPoIB interfaces of all the host's ports

	host Host
}

// Choose returns the port of this host from which to query the SA. The port is Active, and has the device and number in
// want, where those are given. A host may be on several subnets, so a port that carries IPoIB is preferred. If pkey is
// not 0, the port must be in that partition, and a full member is preferred to a limited one (see isAsGood).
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
	rankByIPoIB(ports, &inventory, pkey)

	var limited *Origin
	for i, port := range ports {
		if limited != nil && !isAsGood(&port, &limited.Port, &inventory, pkey) {
			continue
		}
		detail := h.Inspect(port.PortID, everyPKey())
		// A P_Key table that was read only in part would hide some of the port's partitions, so that is an error.
		if detail.Unreadable != "" {
			return nil, fmt.Errorf("%v: %s", port.PortID, detail.Unreadable)
		}
		origin := &Origin{
			Port:       port,
			PKeys:      detail.PKeys,
			Others:     slices.Concat(ports[:i], ports[i+1:]),
			Interfaces: inventory.Interfaces,
			host:       h,
		}
		if pkey == 0 || slices.Contains(origin.PKeys, pkey.Full()) {
			return origin, nil
		}
		if limited == nil && slices.Contains(origin.PKeys, pkey.Base()) {
			limited = origin
		}
	}
	if limited == nil {
		return nil, notInPartition(ports[0].PortID, pkey)
	}
	return limited, nil
}

// rankByIPoIB sorts ports by how much IPoIB uses them, most used first (see ipoibUse). Virtual functions come last,
// because the SA shows them less of the fabric.
func rankByIPoIB(ports []mcast.Port, inventory *host.Inventory, pkey sa.PKey) {
	rank := map[mcast.PortID]int{}
	for _, port := range ports {
		rank[port.PortID] = ipoibUse(&port, inventory, pkey)
		if port.Virtual {
			rank[port.PortID] -= mostUse + 1
		}
	}
	slices.SortStableFunc(ports, func(a, b mcast.Port) int { return rank[b.PortID] - rank[a.PortID] })
}

// These weights add up to an IPoIB interface's score, by which the port to query the SA from is chosen. Each weight is
// larger than the sum of the smaller ones.
const (
	useHasAddress  = 8
	useInPartition = 4 // the interface is up, and in the partition asked about, if that is not the default one
	useHasCarrier  = 2
	useIsUp        = 1
	mostUse        = useHasAddress + useInPartition + useHasCarrier + useIsUp
)

// ipoibUse returns the highest score of a port's IPoIB interfaces, or 0 if it has none. An interface scores most for
// having an IP address, then for being up in partition pkey (unless that is the default one), then for having carrier,
// and least for being up.
func ipoibUse(port *mcast.Port, inventory *host.Inventory, pkey sa.PKey) int {
	most := 0
	for _, i := range inventory.Interfaces {
		if !i.On(port) {
			continue
		}
		use := 0
		if addresses, _ := inventory.Network.AddressesOf(i.Name); len(addresses) > 0 {
			use += useHasAddress
		}
		if i.Up && i.PKey == pkey.Full() && i.PKey != sa.DefaultPKey {
			use += useInPartition
		}
		if i.Up && !i.NoCarrier {
			use += useHasCarrier
		}
		if i.Up {
			use += useIsUp
		}
		most = max(most, use)
	}
	return most
}

// isAsGood reports whether port has the same SM LID and subnet prefix as limited, or is used by IPoIB at least as much
// (see ipoibUse). Choose has already found limited, a limited member of the partition, and goes on to look for a full
// member only among the ports that pass this test, so that it does not end up on another fabric.
func isAsGood(port, limited *mcast.Port, inventory *host.Inventory, pkey sa.PKey) bool {
	sameManager := port.SMLID == limited.SMLID && port.GID.Prefix() == limited.GID.Prefix()
	return sameManager || ipoibUse(port, inventory, pkey) >= ipoibUse(limited, inventory, pkey)
}

// Fits reports whether id has the device name and port number in want. A zero field of want matches any value.
func Fits(id, want mcast.PortID) bool {
	deviceFits := want.Device == "" || strings.EqualFold(want.Device, id.Device)
	return deviceFits && (want.Number == 0 || want.Number == id.Number)
}

// notInPartition returns the error for a question about a partition that the asking port is not in.
func notInPartition(port mcast.PortID, pkey sa.PKey) error {
	return fmt.Errorf("%v is not in partition %v, and the SA shows a port only its own partitions; "+
		"run this on a full member of %[2]v", port, pkey)
}

// usablePorts returns the Active InfiniBand ports that match want and can reach an SA, in the order of their names.
// Unless want names a device, it leaves out the ports that the configuration excludes. It is an error if none is left.
func usablePorts(h Host, inventory host.Inventory, cfg *config.Config, want mcast.PortID) ([]mcast.Port, error) {
	var ports []mcast.Port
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
		if why := whyUnusable(&port); why != "" {
			unusable = append(unusable, fmt.Sprintf("%v %s", id, why))
			continue
		}
		ports = append(ports, port)
	}
	const shown = 5
	switch {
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

// everyPKey returns all valid P_Keys. Inspect stops reading a P_Key table once it has found all the keys that it was
// asked for, so asking for this list makes it read the whole table.
func everyPKey() []sa.PKey {
	var keys []sa.PKey
	for key := sa.DefaultPKey; key.Base() != 0; key-- {
		keys = append(keys, key)
	}
	return keys
}
