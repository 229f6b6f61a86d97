package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// maxNames is the largest number of names that one sentence of the text report lists. The JSON output lists all.
const maxNames = 8

// hostOf returns the name of a port's host, or "".
func (p *Plan) hostOf(guid sa.GUID) string {
	if p.fabric == nil || guid == unknownSM {
		return ""
	}
	return p.fabric.hostNames[guid]
}

// describe names some ports for a message, in the syntax of the flag --add: "gpu[01-04], oss1:mlx5_0".
func (p *Plan) describe(guids []sa.GUID) string {
	byHost := map[string][]*subnet.Port{}
	var nameless []sa.GUID
	for _, guid := range guids {
		if host := p.hostOf(guid); host != "" {
			byHost[hostlist.Key(host)] = append(byHost[hostlist.Key(host)], p.fabric.Port(guid))
		} else {
			nameless = append(nameless, guid)
		}
	}
	bySuffix := map[string][]string{}
	for _, ports := range byHost {
		host := p.hostOf(ports[0].GUID)
		all := p.fabric.names.Host(host).Ports
		if len(ports) == len(all) {
			bySuffix[""] = append(bySuffix[""], host)
			continue
		}
		for _, port := range ports {
			if suffix := p.suffixOf(port, all); suffix != "" {
				bySuffix[suffix] = append(bySuffix[suffix], host)
			} else {
				nameless = append(nameless, port.GUID)
			}
		}
	}
	entries := foldHosts(bySuffix)
	for _, guid := range sortedSet(nameless) {
		entries = append(entries, p.describeGUID(guid))
	}
	return text.List(entries, maxNames)
}

// suffixOf returns the suffix that selects one port among all ports of its host, such as ":mlx5_0". It returns ""
// if the port's adapter has no usable name.
func (p *Plan) suffixOf(port *subnet.Port, all []*subnet.Port) string {
	selector := expectfile.Selector{Adapter: p.fabric.names.AdapterOf(port)}
	if !expectfile.IsAdapter(selector.Adapter) {
		return ""
	}
	sharesAdapter := func(other *subnet.Port) bool { return other != port && other.NodeGUID == port.NodeGUID }
	if slices.ContainsFunc(all, sharesAdapter) {
		selector.Number = port.Number
	}
	return selector.Of("")
}

// foldHosts folds host names into ranges, separately for each adapter suffix, as in "gpu[01-04]:mlx5_0".
func foldHosts(bySuffix map[string][]string) []string {
	var entries []string
	for _, suffix := range slices.Sorted(maps.Keys(bySuffix)) {
		for entry := range hostlist.Entries(hostlist.Describe(bySuffix[suffix])) {
			entries = append(entries, shortened(entry, suffix))
		}
	}
	return entries
}

// shortened returns a host range with its suffix. If the range is too long for a line, it is abbreviated, as in
// "gpu[…]:mlx5_0 (120 hosts)".
func shortened(entry, suffix string) string {
	const longest = 60
	prefix, _, hasRanges := strings.Cut(entry, "[")
	if len(entry) <= longest || !hasRanges {
		return entry + suffix
	}
	hosts, err := hostlist.Expand(entry)
	if err != nil {
		return entry + suffix
	}
	return fmt.Sprintf("%s[…]%s (%s hosts)", prefix, suffix, text.Thousands(len(hosts)))
}

func (p *Plan) describeGUID(guid sa.GUID) string {
	switch {
	case guid == unknownSM:
		return "the SM's port"
	case guid == partitions.AnyOther:
		return "every port that the file does not list"
	case p.isDevice(guid):
		return fmt.Sprintf("%v (%s)", guid, strings.ReplaceAll(string(p.fabric.Device(guid).Kind), "_", " "))
	default:
		return guid.String()
	}
}

// describePeers names the ports in c.whom, for a message of the form "A can talk to B". Ports that are also in c.who
// are called "each other".
func (p *Plan) describePeers(c *contact) string {
	others := p.describe(p.edit.talk.portsOf(c.whom.without(c.who)))
	switch {
	case c.whom.within(c.who).isEmpty():
		return others
	case others == "":
		return "each other"
	default:
		return "each other and to " + others
	}
}

// describeSkipped lists, for a message, the host and adapter names for which the topology has no port.
func describeSkipped(skipped []skip) string {
	bySuffix := map[string][]string{}
	for _, name := range skipped {
		suffix := strings.TrimPrefix(name.Name, name.Host)
		if name.State != expect.NoAdapter {
			suffix = ""
		}
		bySuffix[suffix] = append(bySuffix[suffix], name.Host)
	}
	return text.List(foldHosts(bySuffix), maxNames)
}

// hostsOf returns the names of the hosts of some ports, sorted and each once. A port without a host name is given as
// its GUID, the placeholder unknownSM as "SELF", and partitions.AnyOther as "*".
func (p *Plan) hostsOf(guids []sa.GUID) []string {
	names := make([]string, 0, len(guids))
	for _, guid := range guids {
		host := p.hostOf(guid)
		switch {
		case host != "":
			names = append(names, host)
		case guid == unknownSM:
			names = append(names, "SELF")
		case guid == partitions.AnyOther:
			names = append(names, "*")
		default:
			names = append(names, guid.String())
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
