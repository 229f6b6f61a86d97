package probe

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"
)

// The kernel asks for a neighbour just as often, and as long.
const (
	tries    = 3
	patience = time.Second
)

// An Echo is what came of pings of one size. They end with the first reply.
type Echo struct {
	Size     int // of the whole IP packet
	Sent     int
	Answered bool
	Took     time.Duration
	Fragment int   // the largest piece of a reply that came in pieces
	Refusal  error // why the kernel would not send one
}

// A family is what differs between the versions of IP.
type family struct {
	network        string
	header         int
	request, reply icmp.Type

	level, discover, neverFragment, tellFragments int // socket options
}

func familyOf(address netip.Addr) family {
	if address.Is4() {
		return family{
			"ip4:1", ipv4.HeaderLen, ipv4.ICMPTypeEcho, ipv4.ICMPTypeEchoReply,
			unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO, unix.IP_RECVFRAGSIZE,
		}
	}
	return family{
		"ip6:58", ipv6.HeaderLen, ipv6.ICMPTypeEchoRequest, ipv6.ICMPTypeEchoReply,
		unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_DO, unix.IPV6_RECVFRAGSIZE,
	}
}

// Ping sends packets of size bytes, which may not be split on the way. An error
// means that it could not try.
func (Linux) Ping(ctx context.Context, to netip.Addr, size int) (Echo, error) {
	const echoHeader = 8
	f, echo := familyOf(to), Echo{Size: size}
	conn, err := f.listen()
	if err != nil {
		return echo, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	id, data := int(rand.N[uint16](0xffff)), make([]byte, max(size-f.header-echoHeader, 0))
	var sent [tries]time.Time
	for ; echo.Sent < tries && !echo.Answered; echo.Sent++ {
		request, err := (&icmp.Message{Type: f.request, Body: &icmp.Echo{ID: id, Seq: echo.Sent, Data: data}}).Marshal(nil)
		if err != nil {
			return echo, err
		}
		sent[echo.Sent] = time.Now()
		if err := conn.SetDeadline(sent[echo.Sent].Add(patience)); err != nil {
			return echo, err
		}
		if _, echo.Refusal = conn.WriteToIP(request, &net.IPAddr{IP: to.AsSlice(), Zone: to.Zone()}); echo.Refusal != nil {
			return echo, ctx.Err()
		}
		switch seq, fragment, err := f.awaitReply(conn, to, id); {
		case err == nil:
			echo.Answered, echo.Took, echo.Fragment = true, time.Since(sent[min(seq, echo.Sent)]), fragment
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return echo, err
		}
	}
	return echo, nil
}

func (f family) listen() (*net.IPConn, error) {
	conn, err := net.ListenIP(f.network, nil)
	if err != nil {
		return nil, err
	}
	raw, err := conn.SyscallConn()
	if err == nil {
		var refused error
		err = raw.Control(func(fd uintptr) {
			refused = errors.Join(unix.SetsockoptInt(int(fd), f.level, f.discover, f.neverFragment), unix.SetsockoptInt(int(fd), f.level, f.tellFragments, 1))
		})
		err = errors.Join(err, refused)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// awaitReply passes over the ICMP of other programs, which a raw socket gets too.
func (f family) awaitReply(conn *net.IPConn, from netip.Addr, id int) (seq, fragment int, err error) {
	buffer, control := make([]byte, 1<<16), make([]byte, unix.CmsgSpace(4))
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
			// The size of the pieces is the only control message that was asked for.
			if told, _ := unix.ParseSocketControlMessage(control[:controlLength]); len(told) > 0 {
				fragment = int(binary.NativeEndian.Uint32(told[0].Data))
			}
			return reply.Seq, fragment, nil
		}
	}
}
