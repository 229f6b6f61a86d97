package guest_test

import "fmt"

// These helpers build the bonds of the matrix.

const watchesLinks = "miimon 100"

// Linux takes IPoIB members only in the mode active-backup.
const refusingBond = `modprobe bonding max_bonds=0
	ip link add bond0 up type bond mode 802.3ad; ip address add 192.0.2.2/24 dev bond0
	ip link set ib0 down; if ip link set ib0 master bond0; then exit 1; fi`

// addBond makes bond0, which uses the first of its members.
func (h *host) addBond(options, address string, members ...string) {
	h.Helper()
	h.run("modprobe bonding max_bonds=0; ip link add bond0 type bond mode active-backup " + options)
	for _, member := range members {
		h.run(fmt.Sprintf("ip link set %s down; ip link set %[1]s master bond0", member))
	}
	h.run("ip link set bond0 mtu 2044 up") // it has given its members Ethernet's 1500
	h.addAddress("bond0", address+"/24")
	for _, member := range members {
		h.awaitCarrier(member)
	}
	h.awaitResult("ip link set bond0 type bond active_slave "+members[0], "to succeed", func(_ string, status int) bool { return status == 0 })
}

func bondPorts(options string) func(a, b *host) {
	return func(_, b *host) {
		b.addSecond()
		b.run(dropAddress)
		b.addBond(options, addressB, "ib0", "ib1")
	}
}

// bondChildren leaves the parents up and without an address, as network managers do.
func bondChildren(a, b *host) {
	a.addChild("8001")
	a.addAddress("ib0.8001", storageA+"/24")
	a.run("ip link set ib0.8001 up")
	b.addSecond()
	b.addChild("8001")
	b.run(dropAddress + "ip link add link ib1 name ib1.8001 type ipoib pkey 0x8001")
	b.addBond(watchesLinks, storageB, "ib0.8001", "ib1.8001")
	b.awaitCarrier("ib0")
	b.awaitCarrier("ib1")
}

func pullBothCables(_, b *host) {
	b.pullCable()
	b.second.pullCable()
}
