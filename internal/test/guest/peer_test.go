package guest_test

import (
	"fmt"
	"strings"

	"ipoib-agent/internal/test/guest"
)

// newPeer returns another host on h's fabric. It is a network namespace of the
// guest, with its own /sys and its own files for the agent. Each node is one of
// its adapters, and their interfaces are ib0, ib1 and so on, all up.
func (h *host) newPeer(nodes ...string) *host {
	h.Helper()
	name := nodes[0]
	holder := h.run("new-host " + name)
	h.Cleanup(func() { h.run(fmt.Sprintf("kill %s; ip netns delete %s", holder, name)) })

	peer := &host{T: h.T, fabric: h.fabric, node: name, since: h.since, namespace: name, enter: "nsenter -n -m -t " + holder}
	peer.adapter = peer.addAdapter(name, "ib0")
	for i, node := range nodes[1:] {
		peer.addAdapter(node, fmt.Sprint("ib", i+1))
	}
	return peer
}

// addAdapter gives a peer an adapter that is cabled to a node, and raises its interface.
func (h *host) addAdapter(node, link string) *guest.Adapter {
	h.Helper()
	adapter := machine.Connect(h, h.fabric, node)
	adapter.Plug()
	machine.Run(h, fmt.Sprintf(`link=$(ls /sys/class/infiniband/%[1]s/device/net)
		rdma dev set %[1]s netns %[2]s
		ip link set "$link" netns %[2]s name %[3]s up`, adapter.Name, h.namespace, link))
	return adapter
}

// addSecond gives a peer an ib1, on an adapter that is cabled to node "c".
func (h *host) addSecond() {
	h.Helper()
	h.second = new(*h)
	h.second.node, h.second.adapter = "c", h.addAdapter("c", "ib1")
}

// addAddress gives an interface an address, such as "192.0.2.1/24".
func (h *host) addAddress(link, address string) {
	h.Helper()
	h.run(fmt.Sprintf("ip address replace %s dev %s", address, link))
}

// pings reports whether a peer answers within a second. The arguments are for
// ping. No host remembers a neighbour, so the group has to carry the first packet.
func (h *host) pings(arguments string) bool {
	h.Helper()
	out, status := machine.Try(h, "ip neighbour flush all; ip -all netns exec ip neighbour flush all\n"+
		h.inside("ping -n -c 1 -W 1 "+arguments))
	if status > 1 && !strings.Contains(out, "Network is unreachable") {
		h.Fatalf("ping %s: %s", arguments, out)
	}
	return status == 0
}

func (h *host) awaitPing(arguments string) {
	h.Helper()
	h.await("an answer to ping "+arguments, func() bool { return h.pings(arguments) })
}

// neverPings tries twice, since one ping may only have been slow.
func (h *host) neverPings(arguments string) bool {
	h.Helper()
	for range 2 {
		if h.pings(arguments) {
			return false
		}
	}
	return true
}

// awaitNoPing is wantNoPing after a change that takes a moment to reach the switch.
func (h *host) awaitNoPing(arguments string) {
	h.Helper()
	h.await("no answer to ping "+arguments, func() bool { return h.neverPings(arguments) })
}

func (h *host) wantNoPing(arguments string) {
	h.Helper()
	if !h.neverPings(arguments) {
		h.Fatalf("ping %s is answered", arguments)
	}
}
