package audit

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"ipoib-agent/internal/base/glob"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A Pattern is one value of --node: a list of ports, as the expect file writes it, or
// a glob for host names and node descriptions.
type Pattern struct {
	text   string
	isGlob bool

	hosts map[string][]listedHost // the hosts that a list names, keyed by hostlist.Key of the name
	guids []sa.GUID
}

// A listedHost is one host name from a host list given to --node. Its selector is the list item that the name came
// from, which may also name an adapter.
type listedHost struct {
	name     string
	selector expectfile.Selector
}

var (
	// globSign matches the syntax that marks a value of --node as a glob and not a host list: a wildcard, a backslash,
	// a character class, or a space. A space can only be meant to match a node description, unless it follows a comma
	// as in the list "a, b".
	globSign = regexp.MustCompile(`[*?\\]|\[[^]]*[^],\d\s-][^]]*]|[^,\s]\s`)
	// hostRange matches a bracket that makes sense only in a host list, such as [01-16] or [1,3]. A glob would read
	// it as a class that matches one character.
	hostRange = regexp.MustCompile(`\[[\d,-]*(\d\d|,)[\d,-]*]`)
)

// ParsePattern reads a value of --node.
func ParsePattern(s string) (Pattern, error) {
	p := Pattern{text: strings.TrimSpace(s)}
	if !globSign.MatchString(p.text) {
		selectors, err := expectfile.ParsePorts(p.text)
		if err == nil {
			p.addList(selectors)
			return p, nil
		}
		if strings.ContainsAny(p.text, ",:") || hostRange.MatchString(p.text) {
			return p, err
		}
	}
	if !glob.Valid(p.text) {
		return p, fmt.Errorf("%q is not a glob such as 'gpu1*', or a host list such as 'gpu[01-16]'", p.text)
	}
	if numbers := hostRange.FindString(p.text); numbers != "" {
		return p, fmt.Errorf("%q mixes a glob with a host list; in a glob, %s would match only one character",
			p.text, numbers)
	}
	p.isGlob = true
	return p, nil
}

func (p *Pattern) addList(selectors []expectfile.Selector) {
	p.hosts = map[string][]listedHost{}
	for _, selector := range selectors {
		if selector.GUID != 0 {
			p.guids = append(p.guids, selector.GUID)
		}
		for _, name := range selector.Hosts {
			key := hostlist.Key(name)
			p.hosts[key] = append(p.hosts[key], listedHost{name, selector})
		}
	}
}

// matches reports whether the pattern fits a port, which is given by its node description and its port number. The
// description may be only a host's name. The number 0 stands for any port of the adapter.
func (p Pattern) matches(description string, number int) bool {
	host, rest, _ := strings.Cut(description, " ")
	if p.isGlob {
		return glob.Match(p.text, description) || glob.Match(p.text, host) || glob.Match(p.text, hostlist.Key(host))
	}
	return slices.ContainsFunc(p.hosts[hostlist.Key(host)], func(listed listedHost) bool {
		if strings.Contains(listed.name, ".") && strings.Contains(host, ".") && !strings.EqualFold(listed.name, host) {
			return false
		}
		if number == 0 {
			return rest == "" || listed.selector.Fits(subnet.AdapterOf(description), listed.selector.Number)
		}
		return listed.selector.Fits(subnet.AdapterOf(description), number)
	})
}

func (p Pattern) matchesPort(port *subnet.Port) bool {
	return slices.Contains(p.guids, port.GUID) || p.matches(port.Node, port.Number)
}

// Patterns are all values of --node. A port is selected if any of them matches it, or if there are no patterns.
type Patterns []Pattern

func (all Patterns) matchPort(port *subnet.Port) bool {
	return len(all) == 0 || slices.ContainsFunc(all, func(p Pattern) bool { return p.matchesPort(port) })
}

func (all Patterns) String() string {
	quoted := make([]string, len(all))
	for i, p := range all {
		quoted[i] = strconv.Quote(p.text)
	}
	return strings.Join(quoted, " or ")
}

// clause returns the given words followed by the patterns, for use in a sentence. It returns "" if there are no
// patterns.
func (all Patterns) clause(words string) string {
	if len(all) == 0 {
		return ""
	}
	return words + " " + all.String()
}

// wanted returns a function that tells whether --node selects a node description or a host name. A pattern may name a
// port by its GUID, so the descriptions and host names of the ports that the patterns match are selected too.
func (o Options) wanted(m *subnet.Model) func(description string) bool {
	if len(o.Nodes) == 0 {
		return func(string) bool { return true }
	}
	known := map[string]bool{}
	for _, port := range o.shown(o.portsNowAndEarlier(m)) {
		known[port.Node] = true
		known[hostlist.Key(subnet.HostOf(port.Node))] = true
	}
	return func(description string) bool {
		isHost := !strings.Contains(description, " ") && description != ""
		return known[description] && description != "" || isHost && known[hostlist.Key(description)] ||
			slices.ContainsFunc(o.Nodes, func(p Pattern) bool { return p.matches(description, 0) })
	}
}

func (o Options) portsNowAndEarlier(m *subnet.Model) []*subnet.Port {
	if o.Since == nil {
		return m.Ports
	}
	return slices.Concat(m.Ports, o.Since.Ports)
}

// checkPatterns returns an error if a value of --node matches no expected host, and no port of this snapshot or of the
// one given to --since. The value may then be mistyped.
func (a *auditor) checkPatterns() error {
	if len(a.Nodes) == 0 || !a.Shows(subnet.SomePorts) {
		return nil
	}
	ports, expected := a.portsNowAndEarlier(a.Model), a.expectedHosts()
	for _, pattern := range a.Nodes {
		isExpected := slices.ContainsFunc(expected, func(host string) bool { return pattern.matches(host, 0) })
		if !isExpected && !slices.ContainsFunc(ports, pattern.matchesPort) {
			return fmt.Errorf("no host or node description that this port can see matches %q; "+
				"a host that is down is not on the fabric", pattern.text)
		}
	}
	return nil
}

// notFound returns the hosts and GUIDs that --node lists and that are not on the fabric. It leaves out expected hosts,
// which are reported as missing, and hosts that the snapshot of --since has, which are reported as gone.
func (a *auditor) notFound() []string {
	if len(a.Nodes) == 0 || !a.Shows(subnet.SomePorts) {
		return nil
	}
	expected := map[string]bool{}
	for _, host := range a.expectedHosts() {
		expected[hostlist.Key(host)] = true
	}
	var names []string
	for _, pattern := range a.Nodes {
		found := map[string]bool{}
		for _, port := range items.Keep(a.portsNowAndEarlier(a.Model), pattern.matchesPort) {
			host, _, _ := strings.Cut(port.Node, " ")
			found[hostlist.Key(host)] = true
		}
		for key, listed := range pattern.hosts {
			if !found[key] && !expected[key] {
				names = append(names, listed[0].name)
			}
		}
		for _, guid := range pattern.guids {
			if a.Port(guid) == nil {
				names = append(names, guid.String())
			}
		}
	}
	return names
}
