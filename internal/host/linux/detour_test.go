package linux

import (
	"net/netip"
	"testing"
)

// Which settings fail is decided by real pings, in the kernel lab.
func TestNearestPeer(t *testing.T) {
	local := map[netip.Addr]bool{netip.MustParseAddr("192.0.2.3"): true}
	for address, want := range map[string]string{
		"192.0.2.1/24":   "192.0.2.2", // not the subnet's own address, nor another of ours
		"192.0.2.254/24": "192.0.2.252",
		"10.1.7.1/16":    "10.1.7.0",
		"192.0.2.9/30":   "192.0.2.10",
		"192.0.2.9/32":   "",
	} {
		if peer, found := nearestPeer(netip.MustParsePrefix(address), local); found != (want != "") || found && peer.String() != want {
			t.Errorf("%s: got %v, want %q", address, peer, want)
		}
	}
}
