package probe

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"ipoib-agent/internal/host"
	"ipoib-agent/sa"
)

// neighbourAt returns the port GUID and the connected-mode flag in an IPoIB hardware address. Such an address is a
// flags byte, a queue pair number and a GID (RFC 4755).
func neighbourAt(address []byte) host.Neighbour {
	if len(address) != 20 {
		return host.Neighbour{}
	}
	return host.Neighbour{GUID: sa.GID(address[4:]).GUID(), Connected: address[0]&0x80 != 0}
}

// Contact pings an address, and finds out to which neighbour the kernel sends the pings. It listens to ARP but
// sends no ARP request itself, because the answer could make the kernel switch to the wrong one of two hosts that
// claim the address.
func (l Linux) Contact(ctx context.Context, to netip.Addr, route host.Route) (host.Contact, error) {
	const (
		small = 84                    // the size in bytes of the IPv4 packet that ping sends by default
		tick  = 10 * time.Millisecond // the unit in which the kernel gives an entry's age
	)
	next := cmp.Or(route.Gateway, to.WithZone(""))
	arp, err := listenToARP(route.Index)
	if err != nil {
		return host.Contact{}, err
	}
	defer arp.Close()

	start := time.Now()
	echo, err := l.Ping(ctx, to, route, small)
	c := host.Contact{Echo: echo}
	if err != nil {
		return c, err
	}
	c.Claims = claimsOn(arp, next)
	table, err := settledNeighbours(ctx, route.Index, next, !c.Answered)
	entry := entryOf(table, next)
	c.Neighbour = neighbourAt(entry.HardwareAddr)
	age := time.Duration(entry.Confirmed) * tick
	c.Remembered = entry.State == netlink.NUD_PERMANENT || age > time.Since(start)+tick
	if next.Is4() && c.Neighbour.GUID != 0 {
		c.SamePort = otherAddressesAt(table, c.Neighbour.GUID, next)
	}
	return c, err
}

// settledNeighbours returns the kernel's neighbour entries of one interface. An old entry may be that of a host that
// has gone, which the kernel finds out within 8 s of using the entry. So if inDoubt is true, this waits up to 6 s while
// the kernel is still checking the entry of the IP address.
func settledNeighbours(ctx context.Context, index int, address netip.Addr, inDoubt bool) ([]netlink.Neigh, error) {
	const undecided = netlink.NUD_DELAY | netlink.NUD_PROBE
	// The kernel needs up to 8 s to check a neighbour entry. The deadline matters only after unanswered pings, which
	// have already taken 3 s of that.
	deadline := time.Now().Add(6 * time.Second)
	for ctx.Err() == nil {
		table, err := netlink.NeighList(index, netlink.FAMILY_ALL)
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return nil, err
		}
		if !inDoubt || entryOf(table, address).State&undecided == 0 || time.Now().After(deadline) {
			return table, nil
		}
		time.Sleep(100 * time.Millisecond)
	}
	return nil, ctx.Err()
}

// entryOf returns the neighbour entry of an address, or the zero entry if the table has none.
func entryOf(table []netlink.Neigh, address netip.Addr) netlink.Neigh {
	for _, entry := range table {
		if entry.IP.Equal(address.AsSlice()) {
			return entry
		}
	}
	return netlink.Neigh{}
}

func otherAddressesAt(table []netlink.Neigh, port sa.GUID, except netip.Addr) []netip.Addr {
	var others []netip.Addr
	for _, entry := range table {
		address, is4 := netip.AddrFromSlice(entry.IP.To4())
		if is4 && address != except && neighbourAt(entry.HardwareAddr).GUID == port {
			others = append(others, address)
		}
	}
	return others
}

func listenToARP(index int) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("packet socket", err)
	}
	protocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ARP))
	if err := unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: protocol, Ifindex: index}); err != nil {
		unix.Close(fd)
		return nil, os.NewSyscallError("bind", err)
	}
	return os.NewFile(uintptr(fd), "arp"), nil
}

// claimsOn reads the ARP packets that the socket arp has queued or gets within 200 ms. It returns the GUID of each port
// that gave the IP address as its own. More than one GUID means that several ports answer for that address.
func claimsOn(arp *os.File, address netip.Addr) []sa.GUID {
	// If two hosts have the same address, the second one's ARP reply may be late, since its kernel first asks the SA
	// for a path.
	const secondAnswer = 200 * time.Millisecond
	// These are offsets in an ARP packet of IPoIB.
	const (
		senderHardware = 8
		senderIP       = 28
		targetHardware = 32
	)
	if arp.SetDeadline(time.Now().Add(secondAnswer)) != nil {
		return nil
	}
	var claims []sa.GUID
	packet := make([]byte, 64)
	for {
		n, err := arp.Read(packet)
		if err != nil {
			return claims
		}
		if n < targetHardware || netip.AddrFrom4([4]byte(packet[senderIP:])) != address {
			continue
		}
		if guid := neighbourAt(packet[senderHardware:senderIP]).GUID; !slices.Contains(claims, guid) {
			claims = append(claims, guid)
		}
	}
}
