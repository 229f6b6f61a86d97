package expectfile

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/secret"
	"ipoib-agent/internal/base/source"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/sa"
)

// A Selector is one entry of a list of ports, as every command and file writes it:
//
//	gpu[01-04]            every port of these hosts
//	gpu[01-04]:mlx5_0     the ports of one adapter of each
//	gpu[01-04]:mlx5_0/2   one port of that adapter
//	0x0002c90300a1b2c3    the port with this GUID
//	"*"                   every port that is not named otherwise
//
// Exactly one of Hosts, GUID and Everyone is set.
type Selector struct {
	Text string // the entry as the user wrote it, for use in messages

	Hosts   []string
	Adapter string // empty for every adapter
	Number  int    // 0 for every port of the adapter

	GUID     sa.GUID
	Everyone bool
}

// A Member is a selection of ports, and the membership that those ports should have in a partition.
type Member struct {
	Selector
	Membership partitions.Membership // Full or Limited
}

// Fits reports whether the selector covers the port with this adapter name and port number. It does not check the
// port's host.
func (s Selector) Fits(adapter string, number int) bool {
	return (s.Adapter == "" || strings.EqualFold(s.Adapter, adapter)) && (s.Number == 0 || s.Number == number)
}

// Of returns the selector as text, with the given host in place of its host list. For example, the selector
// gpu[01-04]:mlx5_0 and the host gpu01 give "gpu01:mlx5_0".
func (s Selector) Of(host string) string {
	switch {
	case s.Adapter == "":
		return host
	case s.Number == 0:
		return host + ":" + s.Adapter
	default:
		return fmt.Sprintf("%s:%s/%d", host, s.Adapter, s.Number)
	}
}

var adapterName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

// IsAdapter reports whether a name is valid as the adapter part of a selector, as mlx5_0 is in gpu01:mlx5_0.
func IsAdapter(name string) bool {
	const longest = 64 // a whole node description
	return len(name) <= longest && adapterName.MatchString(name)
}

// ParseSelector reads one entry of a list of ports.
func ParseSelector(entry string) (Selector, error) {
	entry = strings.TrimSpace(entry)
	s := Selector{Text: entry}
	if entry == "*" {
		s.Everyone = true
		return s, nil
	}
	if strings.HasPrefix(strings.ToLower(entry), "0x") {
		var err error
		s.GUID, err = ipoib.ParseGUID(entry)
		return s, err
	}

	hosts, adapter, hasAdapter := strings.Cut(entry, ":")
	adapter, number, hasNumber := strings.Cut(adapter, "/")
	if hasAdapter && adapter == "" {
		return s, fmt.Errorf("%s names no adapter after its colon", secret.Quote(entry))
	}
	if hasAdapter && !IsAdapter(adapter) {
		return s, fmt.Errorf("%s does not end in the name of one adapter, such as mlx5_0 or mlx5_0/1",
			secret.Quote(entry))
	}
	s.Adapter = adapter
	if hasNumber {
		n, err := strconv.ParseUint(number, 10, 8)
		if err != nil || n == 0 {
			return s, fmt.Errorf("%s does not end in a port number from 1 to 255", secret.Quote(entry))
		}
		s.Number = int(n)
	}
	var err error
	s.Hosts, err = hostlist.Expand(hosts)
	return s, err
}

// ParsePorts reads a list of ports. Commas or white space separate its entries.
func ParsePorts(list string) ([]Selector, error) {
	entries, err := splitList(list)
	if err != nil {
		return nil, err
	}
	return parseSelectors(entries)
}

// ParseMembers reads a list of ports in which an entry may end in =full or =limited. An entry that ends in neither gets
// the membership given by the argument usual. If that is Full, a list such as "n1,n2=limited" is refused as ambiguous.
func ParseMembers(list string, usual partitions.Membership) ([]Member, error) {
	entries, err := splitList(spacedEquals.ReplaceAllString(list, "="))
	if err != nil {
		return nil, err
	}
	members := make([]Member, len(entries))
	bareHosts := "" // the latest entry that names hosts and has no =full or =limited
	for i, entry := range entries {
		ports, word, isStated := strings.Cut(entry, "=")
		entries[i] = ports
		switch {
		case !isStated:
			members[i].Membership = usual
			if !strings.HasPrefix(strings.ToLower(ports), "0x") {
				bareHosts = ports
			}
		case strings.EqualFold(word, "full"):
			members[i].Membership = partitions.Full
		case !strings.EqualFold(word, "limited"):
			return nil, fmt.Errorf("%s is neither full nor limited", secret.Quote(word))
		case usual == partitions.Full && bareHosts != "":
			// A user who writes "n1,n2=limited", perhaps as "$hosts=limited", probably means both hosts. Taken
			// literally, the list would make n1 a full member, so it is refused.
			return nil, fmt.Errorf("is =limited meant for %s too? Write =limited or =full after each entry of this list",
				secret.Quote(bareHosts))
		default:
			members[i].Membership = partitions.Limited
		}
	}
	selectors, err := parseSelectors(entries)
	if err != nil {
		return nil, err
	}
	for i, s := range selectors {
		members[i].Selector = s
	}
	return members, nil
}

var (
	spacedEquals = regexp.MustCompile(`\s*=\s*`)
	// emptyEntry matches an empty entry of a list, such as an unset shell variable leaves in "a,$unset,b".
	emptyEntry = regexp.MustCompile(`(^|,)\s*(,|$)`)
)

func splitList(list string) ([]string, error) {
	if emptyEntry.MatchString(list) {
		return nil, errors.New("the list, or an entry between its commas, is empty")
	}
	var entries []string
	for entry := range hostlist.Entries(list) {
		entries = append(entries, entry)
	}
	return entries, nil
}

func parseSelectors(entries []string) ([]Selector, error) {
	selectors := make([]Selector, 0, len(entries))
	names := 0
	for _, entry := range entries {
		s, err := ParseSelector(entry)
		if err != nil {
			return nil, err
		}
		names += s.size()
		if names > hostlist.MaxNames {
			return nil, fmt.Errorf("the list has %w", source.TooMany("names", hostlist.MaxNames))
		}
		selectors = append(selectors, s)
	}
	return selectors, nil
}

// size returns how much the selector counts towards the limits on the number of names: one for each host, or 1 for a
// GUID or "*".
func (s Selector) size() int { return max(len(s.Hosts), 1) }
