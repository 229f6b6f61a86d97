package lab

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"ipoib-agent/sa"
)

// A Host describes one adapter of a simulated fabric. Only Name and Link must be set.
type Host struct {
	Name string
	Link string // such as "4xQDR"

	SecondLink  string  // the link of port 2, if there is such a port
	Description string  // the node description, which is the Name by default
	GUID        sa.GUID // the node's GUID; a port's GUID is this plus its number
	Router      bool
	DeviceID    uint16 // the node's device ID; 0xcf09 is that of a SHARP aggregation node
}

const (
	perSpine = 200
	cable    = "[%d]\t%q[%d]\t# lid 0 lmc 0 \"peer\" lid 0 %s\n"
	trunk    = "12xHDR"
)

// netFile returns an ibsim net file in which the hosts are cabled to leaf switches, and the leaves to spines.
func netFile(hosts []Host, perLeaf int) string {
	var leaves, adapters strings.Builder
	cables := 0
	for _, h := range append([]Host{{Name: "sm", Link: "4xEDR"}, {Name: "standby", Link: "4xEDR"}}, hosts...) {
		kind, guidKey := "Hca", "caguid"
		if h.Router {
			kind, guidKey = "Rt", "rtguid"
		}
		fmt.Fprintf(&adapters, "\ndevid=%#x", h.DeviceID)
		if h.GUID != 0 {
			fmt.Fprintf(&adapters, "\n%s=%v", guidKey, h.GUID)
		}
		links := strings.Fields(h.Link + " " + h.SecondLink)
		fmt.Fprintf(&adapters, "\n%s %d %q # \"%s\"\n", kind, len(links), h.Name, cmp.Or(h.Description, h.Name))
		for i, link := range links {
			n := cables / perLeaf
			leaf := "leaf" + strconv.Itoa(n)
			port := cables%perLeaf + 1
			if port == 1 {
				uplink := perLeaf + 1
				fmt.Fprintf(&leaves, "\nSwitch %d %q\n", uplink, leaf)
				fmt.Fprintf(&leaves, cable, uplink, spineName(n/perSpine), n%perSpine+1, trunk)
			}
			fmt.Fprintf(&leaves, cable, port, h.Name, i+1, link)
			fmt.Fprintf(&adapters, cable, i+1, leaf, port, link)
			cables++
		}
	}
	return spines((cables+perLeaf-1)/perLeaf, perLeaf) + leaves.String() + adapters.String()
}

// spines returns the part of an ibsim net file that defines the spine switches, as many as the leaves need. Each spine
// is cabled to the next.
func spines(leaves, perLeaf int) string {
	const toPrevious, toNext = perSpine + 1, perSpine + 2
	var b strings.Builder
	for n := 0; n*perSpine < leaves; n++ {
		first := n * perSpine
		ports := leaves
		if leaves > perSpine {
			ports = toNext
		}
		fmt.Fprintf(&b, "\nSwitch %d %q\n", ports, spineName(n))
		for leaf := first; leaf < min(leaves, first+perSpine); leaf++ {
			fmt.Fprintf(&b, cable, leaf-first+1, "leaf"+strconv.Itoa(leaf), perLeaf+1, trunk)
		}
		if n > 0 {
			fmt.Fprintf(&b, cable, toPrevious, spineName(n-1), toNext, trunk)
		}
		if first+perSpine < leaves {
			fmt.Fprintf(&b, cable, toNext, spineName(n+1), toPrevious, trunk)
		}
	}
	return b.String()
}

func spineName(n int) string { return "spine" + strconv.Itoa(n) }
