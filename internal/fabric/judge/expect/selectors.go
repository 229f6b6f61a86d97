package expect

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/subnet"
)

// selectors is the reverse of Resolve: it returns a short list of names, such as "gpu[01-04]:mlx5_0", that select the
// given ports and no others. A port for which nameOf returns no host name is written as its GUID.
func (n *Names) selectors(ports []*subnet.Port, nameOf func(*subnet.Port) string) []string {
	chosen := make(map[*subnet.Port]bool, len(ports))
	for _, port := range ports {
		chosen[port] = true
	}
	hostsBySuffix := map[string][]string{}
	var guids []string
	for _, port := range ports {
		host := nameOf(port)
		if suffix, found := n.suffixFor(port, host, chosen); found {
			hostsBySuffix[suffix] = append(hostsBySuffix[suffix], host)
		} else {
			guids = append(guids, port.GUID.String())
		}
	}
	var entries []string
	for _, suffix := range slices.SortedFunc(maps.Keys(hostsBySuffix), compareNames) {
		for _, hosts := range foldedEntries(hostsBySuffix[suffix]) {
			entries = append(entries, hosts+suffix)
		}
	}
	slices.Sort(guids)
	return append(entries, guids...)
}

// suffixFor returns the shortest suffix of a host's name ("", ":mlx5_0" or ":mlx5_0/2") that selects the port without
// also selecting a port that is not in chosen. It returns false if there is no such suffix.
func (n *Names) suffixFor(port *subnet.Port, host string, chosen map[*subnet.Port]bool) (string, bool) {
	if host == "" {
		return "", false
	}
	candidates := []expectfile.Selector{{}}
	if adapter := n.AdapterOf(port); expectfile.IsAdapter(adapter) {
		candidates = append(candidates,
			expectfile.Selector{Adapter: adapter},
			expectfile.Selector{Adapter: adapter, Number: port.Number})
	}
	siblings := n.Host(host).Ports
	for _, s := range candidates {
		takesTooMuch := func(other *subnet.Port) bool {
			return !chosen[other] && s.Fits(n.AdapterOf(other), other.Number)
		}
		if !slices.ContainsFunc(siblings, takesTooMuch) {
			return s.Of(""), true
		}
	}
	return "", false
}

// shortName returns the name of a port's host without its domain, for an expect file. It returns "" if the name is
// not valid in a host list, or would be read as a GUID.
func (n *Names) shortName(port *subnet.Port) string {
	name, _, _ := strings.Cut(n.HostOf(port), ".")
	if !hostlist.IsName(name) || strings.HasPrefix(strings.ToLower(name), "0x") {
		return ""
	}
	// The adapters of one host may spell its name in different letter case, so the first adapter's spelling is used.
	name, _, _ = strings.Cut(n.HostOf(n.Host(name).Ports[0]), ".")
	return name
}

func byGUID(a, b *subnet.Port) int { return cmp.Compare(a.GUID, b.GUID) }
