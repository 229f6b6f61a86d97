// Package ibsim lets a Go program act as a host on the ibsim fabric simulator, where an unmodified OpenSM runs. It
// speaks the simulator's socket protocol directly, because ibsim's LD_PRELOAD library has no effect on a Go program.
package ibsim

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"time"
)

// The control messages of ibsim.h.
const (
	ctlRefused    = 0
	ctlConnect    = 1
	ctlDisconnect = 2
	ctlNodeInfo   = 7
	ctlPortInfo   = 8
	ctlPKeys      = 10

	ctlMagic   = 0xdeadbeef
	ctlTimeout = 10 * time.Second
)

var errRefused = errors.New("refused")

// A Node is a client connection to the simulator, which sends and receives as the first port of one simulated adapter.
// The simulator accepts at most ten clients.
type Node struct {
	socket, name string
	data         *net.UnixConn

	mu  sync.Mutex // one control message at a time
	ctl *net.UnixConn
	id  uint32
}

// Attach connects to the simulator whose IBSIM_SOCKNAME is socket, in order to send and receive as the named node.
func Attach(socket, name string) (*Node, error) {
	n := &Node{socket: socket, name: name}
	if err := n.attach(); err != nil {
		return nil, fmt.Errorf("attach to node %q of ibsim %q: %w", name, socket, err)
	}
	return n, nil
}

func (n *Node) attach() (err error) {
	var hello [64]byte
	if n.name == "" || len(n.name) > 31 {
		return errors.New("a node's name has 1 to 31 bytes")
	}
	key := 1 + rand.Uint32N(1<<31-1)
	binary.NativeEndian.PutUint32(hello[:], key)
	copy(hello[12:], n.name)

	if n.ctl, err = net.DialUnix("unixgram", n.address("ctl%d", key), n.address("ctl")); err != nil {
		return fmt.Errorf("is the simulator running? %w", err)
	}
	// Listen on the data socket before saying hello to the simulator. It connects back to that socket at once, and
	// dies if the socket does not exist.
	if n.data, err = net.ListenUnixgram("unixgram", n.address("in%d", key)); err != nil {
		n.ctl.Close()
		return err
	}
	reply, err := n.control(ctlConnect, hello)
	if err != nil {
		n.ctl.Close()
		n.data.Close()
		if errors.Is(err, errRefused) {
			return errors.New("no such node, or the simulator already has ten clients")
		}
		return err
	}
	n.id = binary.NativeEndian.Uint32(reply[:])
	if err := connect(n.data, n.address("out%d", n.id)); err != nil {
		n.Close()
		return err
	}
	return nil
}

// address returns the name of one of the simulator's abstract Unix sockets. The simulator treats the closing NUL as
// part of the name, so it is added here.
func (n *Node) address(format string, args ...any) *net.UnixAddr {
	return &net.UnixAddr{Net: "unixgram", Name: "@" + n.socket + ":" + fmt.Sprintf(format, args...) + "\x00"}
}

// Close disconnects from the simulator, and so frees one of its ten client slots. The simulator does not by itself free
// the slot of a client that has gone.
func (n *Node) Close() error {
	_, err := n.control(ctlDisconnect, [64]byte{})
	return errors.Join(err, n.ctl.Close(), n.data.Close())
}

func (n *Node) control(kind uint32, data [64]byte) ([64]byte, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	var msg [80]byte
	for i, field := range []uint32{ctlMagic, n.id, kind, uint32(len(data))} {
		binary.NativeEndian.PutUint32(msg[4*i:], field)
	}
	copy(msg[16:], data[:])

	if err := n.ctl.SetDeadline(time.Now().Add(ctlTimeout)); err != nil {
		return data, err
	}
	defer n.ctl.SetDeadline(time.Time{}) //nolint:errcheck // it only spares a wake-up
	if _, err := n.ctl.Write(msg[:]); err != nil {
		return data, err
	}
	if _, err := n.ctl.Read(msg[:]); err != nil {
		return data, err
	}
	if binary.NativeEndian.Uint32(msg[8:]) == ctlRefused {
		return data, fmt.Errorf("control message %d: %w", kind, errRefused)
	}
	return [64]byte(msg[16:]), nil
}
