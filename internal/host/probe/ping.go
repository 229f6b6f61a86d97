package probe

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"ipoib-agent/internal/host"
)

// A ping is tried up to three times, with a wait of one second each for the reply. That matches how often and how long
// the kernel tries to resolve a neighbour.
const (
	tries    = 3
	patience = time.Second
)

// A family holds the values in which a ping over IPv4 differs from one over IPv6.
type family struct {
	network        string
	header         int
	request, reply icmp.Type

	// These are the setsockopt constants that forbid fragmenting a request, and ask for a reply's fragment size.
	level         int
	discoverMTU   int
	neverFragment int
	tellFragments int
}

var (
	version4 = family{
		network:       "ip4:1",
		header:        ipv4.HeaderLen,
		request:       ipv4.ICMPTypeEcho,
		reply:         ipv4.ICMPTypeEchoReply,
		level:         unix.IPPROTO_IP,
		discoverMTU:   unix.IP_MTU_DISCOVER,
		neverFragment: unix.IP_PMTUDISC_DO,
		tellFragments: unix.IP_RECVFRAGSIZE,
	}
	version6 = family{
		network:       "ip6:58",
		header:        ipv6.HeaderLen,
		request:       ipv6.ICMPTypeEchoRequest,
		reply:         ipv6.ICMPTypeEchoReply,
		level:         unix.IPPROTO_IPV6,
		discoverMTU:   unix.IPV6_MTU_DISCOVER,
		neverFragment: unix.IPV6_PMTUDISC_DO,
		tellFragments: unix.IPV6_RECVFRAGSIZE,
	}
)

// Ping sends up to three ICMP echo requests, and stops at the first reply. Each is an IP packet of size bytes that must
// not be fragmented. Of route, only the VRF is used. It is no error if no reply comes, or if the kernel refuses to send
// the request (see Echo.Refusal).
func (Linux) Ping(ctx context.Context, to netip.Addr, route host.Route, size int) (host.Echo, error) {
	const echoHeader = 8
	f := version6
	if to.Is4() {
		f = version4
	}
	echo := host.Echo{Size: size}
	conn, err := f.listen(ctx, route.VRF)
	if err != nil {
		return echo, err
	}
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	defer stop()

	id := int(rand.N[uint16](0xffff))
	data := make([]byte, max(size-f.header-echoHeader, 0))
	var sentAt []time.Time
	for seq := 0; seq < tries && !echo.Answered; seq++ {
		message := icmp.Message{Type: f.request, Body: &icmp.Echo{ID: id, Seq: seq, Data: data}}
		request, err := message.Marshal(nil)
		if err != nil {
			return echo, err
		}
		sentAt = append(sentAt, time.Now())
		if err := conn.SetDeadline(sentAt[seq].Add(patience)); err != nil {
			return echo, err
		}
		_, echo.Refusal = conn.WriteToIP(request, &net.IPAddr{IP: to.AsSlice(), Zone: to.Zone()})
		if echo.Refusal != nil {
			return echo, ctx.Err()
		}
		echo.Sent++

		answered, fragment, err := f.awaitReply(conn, to, id)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			continue
		}
		if err != nil {
			return echo, err
		}
		echo.Answered = true
		echo.Took = time.Since(sentAt[min(answered, seq)])
		echo.Fragment = fragment
	}
	return echo, nil
}

// listen opens a raw socket, within a VRF if one is named.
func (f family) listen(ctx context.Context, vrf string) (*net.IPConn, error) {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		var refusal error
		err := raw.Control(func(fd uintptr) { refusal = f.setOptions(int(fd), vrf) })
		return errors.Join(err, refusal)
	}}
	conn, err := config.ListenPacket(ctx, f.network, "")
	if err != nil {
		return nil, err
	}
	return conn.(*net.IPConn), nil
}

func (f family) setOptions(fd int, vrf string) error {
	if vrf != "" {
		if err := unix.BindToDevice(fd, vrf); err != nil {
			return err
		}
	}
	return errors.Join(
		unix.SetsockoptInt(fd, f.level, f.discoverMTU, f.neverFragment),
		unix.SetsockoptInt(fd, f.level, f.tellFragments, 1),
	)
}

// awaitReply waits for an echo reply with the given sender and ID, and skips the other ICMP packets that a raw socket
// gets. It returns the reply's sequence number and, if the reply was fragmented, the size of its largest fragment.
func (f family) awaitReply(conn *net.IPConn, from netip.Addr, id int) (seq, fragment int, err error) {
	buffer := make([]byte, 1<<16)
	control := make([]byte, unix.CmsgSpace(4))
	for {
		n, controlLength, _, sender, err := conn.ReadMsgIP(buffer, control)
		if err != nil {
			return 0, 0, err
		}
		packet := buffer[:n]
		if header, err := ipv4.ParseHeader(packet); from.Is4() && err == nil {
			packet = packet[header.Len:]
		}
		message, err := icmp.ParseMessage(f.reply.Protocol(), packet)
		if err != nil || message.Type != f.reply || !sender.IP.Equal(from.AsSlice()) {
			continue
		}
		if reply, ok := message.Body.(*icmp.Echo); ok && reply.ID == id {
			// The socket asks for only one kind of control message: the size of the largest fragment of a reply that
			// came in fragments.
			if told, _ := unix.ParseSocketControlMessage(control[:controlLength]); len(told) > 0 {
				fragment = int(binary.NativeEndian.Uint32(told[0].Data))
			}
			return reply.Seq, fragment, nil
		}
	}
}
