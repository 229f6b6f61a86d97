package linux

import (
	"context"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Watch calls changed once it is listening, and then whenever an IPoIB
// interface or a bond comes, goes or changes, or gains or loses an address. It returns
// when ctx ends or a subscription fails, as it does if the kernel's buffer overflows.
func (h *Host) Watch(ctx context.Context, changed func()) error {
	var listening sync.WaitGroup
	defer listening.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	links := make(chan netlink.LinkUpdate)
	linkOptions := netlink.LinkSubscribeOptions{ErrorCallback: fail}
	if err := netlink.LinkSubscribeWithOptions(links, ctx.Done(), linkOptions); err != nil {
		return err
	}
	listening.Go(func() { relay(links, h.noteLink, changed) })

	addresses := make(chan netlink.AddrUpdate)
	addressOptions := netlink.AddrSubscribeOptions{ErrorCallback: fail}
	if err := netlink.AddrSubscribeWithOptions(addresses, ctx.Done(), addressOptions); err != nil {
		return err
	}
	listening.Go(func() { relay(addresses, h.isNewsOfAddress, changed) })

	changed()
	<-ctx.Done()
	return context.Cause(ctx)
}

func relay[T any](events <-chan T, matters func(T) bool, changed func()) {
	for event := range events {
		if matters(event) {
			changed()
		}
	}
}

// noteLink reports whether a netlink link event is about an IPoIB interface, or about a bond that the last scan found.
// It also counts each time that an IPoIB interface is set administratively down, since the interface may be up again
// before the next scan.
func (h *Host) noteLink(event netlink.LinkUpdate) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	index := int(event.Index)
	isIPoIB := event.IfInfomsg.Type == unix.ARPHRD_INFINIBAND
	switch {
	case event.Header.Type == unix.RTM_DELLINK:
		delete(h.takenDown, index)
	case isIPoIB && event.Change&unix.IFF_UP != 0 && event.Flags&unix.IFF_UP == 0:
		h.takenDown[index]++
	}
	_, known := h.lastAddresses[index] // this also finds a bond without members, which has Ethernet's type
	return isIPoIB || known
}

func (h *Host) timesTakenDown(index int) uint32 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.takenDown[index]
}

// isNewsOfAddress reports whether an event shows that an IPoIB interface or a bond has gained or lost an IP address
// since the last scan. The kernel also announces the renewal of a DHCP lease as a new address; for such an event the
// result is false.
func (h *Host) isNewsOfAddress(event netlink.AddrUpdate) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	address := Address{event.LinkIndex, prefixOf(&event.LinkAddress), event.Flags}
	had, known := h.lastAddresses[address.Index]
	hasItNow := event.NewAddr && address.usable()
	return known && slices.Contains(had, address.Prefix) != hasItNow
}
