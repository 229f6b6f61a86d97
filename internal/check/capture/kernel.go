package capture

import (
	"fmt"
	"net/netip"
	"strconv"

	"ipoib-agent/internal/host"
)

type kernelAnswers struct {
	Files    answers[string]   `json:"files,omitempty"`
	Folders  answers[[]string] `json:"folders,omitempty"`
	Links    answers[string]   `json:"links,omitempty"`
	Resolved answers[string]   `json:"resolved,omitempty"`

	Addresses       answers[[]host.Address]      `json:"addresses,omitempty"`
	Interfaces      answers[host.LinkInfo]       `json:"interfaces,omitempty"`
	Routes          answers[int]                 `json:"routes,omitempty"`
	NeighbourTables answers[host.NeighbourTable] `json:"neighbour_tables,omitempty"`
	FixedNeighbours answers[int]                 `json:"fixed_neighbours,omitempty"`
	RawListeners    answers[[]int]               `json:"raw_listeners,omitempty"`
	ContainedLinks  answers[[]string]            `json:"contained_links,omitempty"`
}

// A kernel is a host.Kernel that answers through a Capture.
type kernel struct {
	capture *Capture
	live    host.Kernel // nil in a replay
}

func (k kernel) ReadFile(path string) (string, error) {
	return k.capture.Kernel.Files.to(k.capture, path, func() (string, error) { return k.live.ReadFile(path) })
}

func (k kernel) ReadDir(path string) ([]string, error) {
	return k.capture.Kernel.Folders.to(k.capture, path, func() ([]string, error) { return k.live.ReadDir(path) })
}

func (k kernel) ReadLink(path string) (string, error) {
	return k.capture.Kernel.Links.to(k.capture, path, func() (string, error) { return k.live.ReadLink(path) })
}

func (k kernel) Resolve(path string) (string, error) {
	return k.capture.Kernel.Resolved.to(k.capture, path, func() (string, error) { return k.live.Resolve(path) })
}

func (k kernel) Addresses() ([]host.Address, error) {
	return k.capture.Kernel.Addresses.to(k.capture, "all", func() ([]host.Address, error) { return k.live.Addresses() })
}

func (k kernel) Link(index int) (host.LinkInfo, error) {
	return k.capture.Kernel.Interfaces.to(k.capture, strconv.Itoa(index), func() (host.LinkInfo, error) { return k.live.Link(index) })
}

func (k kernel) Route(from, to netip.Addr, vrf int) (int, error) {
	question := fmt.Sprintf("%s from %s vrf %d", to, from, vrf)
	return k.capture.Kernel.Routes.to(k.capture, question, func() (int, error) { return k.live.Route(from, to, vrf) })
}

var ipVersions = map[bool]string{false: "ipv4", true: "ipv6"}

func (k kernel) NeighbourTable(ipv6 bool) (host.NeighbourTable, error) {
	return k.capture.Kernel.NeighbourTables.to(k.capture, ipVersions[ipv6], func() (host.NeighbourTable, error) { return k.live.NeighbourTable(ipv6) })
}

func (k kernel) FixedNeighbours(ipv6 bool) (int, error) {
	return k.capture.Kernel.FixedNeighbours.to(k.capture, ipVersions[ipv6], func() (int, error) { return k.live.FixedNeighbours(ipv6) })
}

func (k kernel) RawListeners() ([]int, error) {
	return k.capture.Kernel.RawListeners.to(k.capture, "all", func() ([]int, error) { return k.live.RawListeners() })
}

func (k kernel) ContainedLinks() ([]string, error) {
	return k.capture.Kernel.ContainedLinks.to(k.capture, "all", func() ([]string, error) { return k.live.ContainedLinks() })
}
