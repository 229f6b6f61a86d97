package capture

import (
	"fmt"
	"net/netip"
	"strconv"

	"ipoib-agent/internal/host"
	"ipoib-agent/internal/host/linux"
	"ipoib-agent/mcast"
)

// kernelAnswers holds the saved results of a real host's linux.Kernel, with one field for each method.
type kernelAnswers struct {
	Files     answers[string]   `json:"files,omitempty"`
	Folders   answers[[]string] `json:"folders,omitempty"`
	Links     answers[string]   `json:"links,omitempty"`
	Resolved  answers[string]   `json:"resolved,omitempty"`
	SubModels answers[string]   `json:"sub_models,omitempty"`

	Addresses       answers[[]linux.Address]     `json:"addresses,omitempty"`
	Interfaces      answers[linux.LinkInfo]      `json:"interfaces,omitempty"`
	Routes          answers[int]                 `json:"routes,omitempty"`
	NeighbourTables answers[host.NeighbourTable] `json:"neighbour_tables,omitempty"`
	FixedNeighbours answers[int]                 `json:"fixed_neighbours,omitempty"`
	Peers           answers[map[int]mcast.Peers] `json:"peers,omitempty"`
	StalledPackets  answers[int]                 `json:"stalled_packets,omitempty"`
	RawListeners    answers[[]int]               `json:"raw_listeners,omitempty"`
	ContainedLinks  answers[[]string]            `json:"contained_links,omitempty"`
}

// A kernel is a linux.Kernel that saves the real kernel's answers in a Capture or, in a replay, returns the saved ones.
type kernel struct {
	capture *Capture
	live    linux.Kernel // nil in a replay
}

func ipVersion(ipv6 bool) string {
	if ipv6 {
		return "ipv6"
	}
	return "ipv4"
}

func (k kernel) ReadFile(path string) (string, error) {
	ask := func() (string, error) { return k.live.ReadFile(path) }
	return k.capture.Kernel.Files.to(k.capture, path, ask)
}

func (k kernel) ReadDir(path string) ([]string, error) {
	ask := func() ([]string, error) { return k.live.ReadDir(path) }
	return k.capture.Kernel.Folders.to(k.capture, path, ask)
}

func (k kernel) ReadLink(path string) (string, error) {
	ask := func() (string, error) { return k.live.ReadLink(path) }
	return k.capture.Kernel.Links.to(k.capture, path, ask)
}

func (k kernel) Resolve(path string) (string, error) {
	ask := func() (string, error) { return k.live.Resolve(path) }
	return k.capture.Kernel.Resolved.to(k.capture, path, ask)
}

func (k kernel) SubModel(path string) (string, error) {
	ask := func() (string, error) { return k.live.SubModel(path) }
	return k.capture.Kernel.SubModels.to(k.capture, path, ask)
}

func (k kernel) Addresses() ([]linux.Address, error) {
	ask := func() ([]linux.Address, error) { return k.live.Addresses() }
	return k.capture.Kernel.Addresses.to(k.capture, "all", ask)
}

func (k kernel) Link(index int) (linux.LinkInfo, error) {
	ask := func() (linux.LinkInfo, error) { return k.live.Link(index) }
	return k.capture.Kernel.Interfaces.to(k.capture, strconv.Itoa(index), ask)
}

func (k kernel) Route(from, to netip.Addr, vrf int) (int, error) {
	ask := func() (int, error) { return k.live.Route(from, to, vrf) }
	return k.capture.Kernel.Routes.to(k.capture, fmt.Sprintf("%s from %s vrf %d", to, from, vrf), ask)
}

func (k kernel) NeighbourTable(ipv6 bool) (host.NeighbourTable, error) {
	ask := func() (host.NeighbourTable, error) { return k.live.NeighbourTable(ipv6) }
	return k.capture.Kernel.NeighbourTables.to(k.capture, ipVersion(ipv6), ask)
}

func (k kernel) FixedNeighbours(ipv6 bool) (int, error) {
	ask := func() (int, error) { return k.live.FixedNeighbours(ipv6) }
	return k.capture.Kernel.FixedNeighbours.to(k.capture, ipVersion(ipv6), ask)
}

func (k kernel) Peers() (map[int]mcast.Peers, error) {
	ask := func() (map[int]mcast.Peers, error) { return k.live.Peers() }
	return k.capture.Kernel.Peers.to(k.capture, "all", ask)
}

func (k kernel) StalledPackets(index int) (int, error) {
	ask := func() (int, error) { return k.live.StalledPackets(index) }
	return k.capture.Kernel.StalledPackets.to(k.capture, strconv.Itoa(index), ask)
}

func (k kernel) RawListeners() ([]int, error) {
	ask := func() ([]int, error) { return k.live.RawListeners() }
	return k.capture.Kernel.RawListeners.to(k.capture, "all", ask)
}

func (k kernel) ContainedLinks() ([]string, error) {
	ask := func() ([]string, error) { return k.live.ContainedLinks() }
	return k.capture.Kernel.ContainedLinks.to(k.capture, "all", ask)
}
