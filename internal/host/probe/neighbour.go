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

	"ipoib-agent/sa"
)

// A Neighbour is an IPoIB interface on the same link. The zero Neighbour is none.
type Neighbour struct {
	GUID      sa.GUID // a port's own, or one of its aliases
	Connected bool    // it takes connected mode
}

// neighbourAt reads a hardware address: a flags byte, a queue pair and a GID (RFC 4755).
func neighbourAt(address []byte) Neighbour {
	if len(address) != 20 {
		return Neighbour{}
	}
	return Neighbour{sa.GID(address[4:]).GUID(), address[0]&0x80 != 0}
}

// A Contact is what came of a small ping.
type Contact struct {
	Echo
	Neighbour Neighbour // to which the kernel sends
	Claims    []sa.GUID // all who answered ARP for it meanwhile

	// Remembered says that only the kernel's entry, from before the pings, names the Neighbour.
	Remembered bool
}

// Contact pings an address, and sees which neighbour that takes. It only listens to
// ARP: a request of its own could turn the kernel to the wrong owner of an address.
func (l Linux) Contact(ctx context.Context, to netip.Addr, route Route) (c Contact, err error) {
	const small = 84 // as ping sends
	next := cmp.Or(route.Gateway, to.WithZone(""))
	arp, err := listenToARP(route.Index)
	if err != nil {
		return c, err
	}
	defer arp.Close()
	start := time.Now()
	if c.Echo, err = l.Ping(ctx, to, small); err != nil {
		return c, err
	}
	c.Claims = claimsOn(arp, next)
	entry, err := neighbourEntry(ctx, route.Index, next, !c.Answered)
	const tick = 10 * time.Millisecond // in which the kernel gives an entry's ages
	c.Neighbour = neighbourAt(entry.HardwareAddr)
	c.Remembered = entry.State == netlink.NUD_PERMANENT || time.Duration(entry.Confirmed)*tick > time.Since(start)+tick
	return c, err
}

// neighbourEntry reads the kernel's table. An old entry may be of a host that has gone.
// The kernel finds that out within 8 s of its use, and a doubt waits for it.
func neighbourEntry(ctx context.Context, index int, address netip.Addr, doubt bool) (none netlink.Neigh, _ error) {
	const inDoubt = netlink.NUD_DELAY | netlink.NUD_PROBE
	for deadline := time.Now().Add(6 * time.Second); ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		table, err := netlink.NeighList(index, netlink.FAMILY_ALL)
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return none, err
		}
		n := slices.IndexFunc(table, func(entry netlink.Neigh) bool { return entry.IP.Equal(address.AsSlice()) })
		if n < 0 {
			return none, nil
		}
		if !doubt || table[n].State&inDoubt == 0 || time.Now().After(deadline) {
			return table[n], nil
		}
	}
	return none, ctx.Err()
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

// claimsOn returns the senders of the ARP packets that came from an address.
func claimsOn(arp *os.File, address netip.Addr) (claims []sa.GUID) {
	const (
		secondAnswer                  = 200 * time.Millisecond // it waits for its sender's path query
		hardware, ip, afterSenderData = 8, 28, 32
	)
	if arp.SetDeadline(time.Now().Add(secondAnswer)) != nil {
		return nil
	}
	for packet := make([]byte, 64); ; {
		n, err := arp.Read(packet)
		if err != nil {
			return claims
		}
		if n >= afterSenderData && netip.AddrFrom4([4]byte(packet[ip:])) == address {
			if guid := neighbourAt(packet[hardware:ip]).GUID; !slices.Contains(claims, guid) {
				claims = append(claims, guid)
			}
		}
	}
}
