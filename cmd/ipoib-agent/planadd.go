package main

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/judge/plan"
	"ipoib-agent/sa"
)

var memberships = map[string]partitions.Membership{"full": partitions.Full, "limited": partitions.Limited}

// portsToAdd reads the values of --add. Without a topology, fabric is nil.
func portsToAdd(lists []string, fabric *plan.Topology) (ports []partitions.Port, err error) {
	seen := map[sa.GUID]partitions.Membership{}
	for _, list := range lists {
		entries, err := parseAddList(list)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			guids, err := entry.guids(fabric)
			if err != nil {
				return nil, err
			}
			for _, guid := range guids {
				if earlier, repeated := seen[guid]; !repeated {
					ports, seen[guid] = append(ports, partitions.Port{GUID: guid, Membership: entry.membership}), entry.membership
				} else if earlier != entry.membership {
					return nil, fmt.Errorf("%v is given as both full and limited, the second time by %.80q", guid, entry.ports)
				}
			}
		}
	}
	return ports, nil
}

// An addEntry is GUID, HOSTS or HOSTS:ADAPTER, and then perhaps =full or =limited.
type addEntry struct {
	ports      string
	membership partitions.Membership
}

func (e addEntry) isGUID() bool { return strings.HasPrefix(strings.ToLower(e.ports), "0x") }

var (
	spacedEquals = regexp.MustCompile(`\s*=\s*`)
	emptyEntry   = regexp.MustCompile(`(^|,)\s*(,|$)`) // as an unset shell variable leaves
)

func parseAddList(list string) (entries []addEntry, err error) {
	if emptyEntry.MatchString(list) {
		return nil, errors.New("the list, or an entry between its commas, is empty")
	}
	bareHosts := "" // the last entry of hosts that gives no membership
	for text := range hostlist.Entries(spacedEquals.ReplaceAllString(list, "=")) {
		ports, word, stated := strings.Cut(text, "=")
		entry := addEntry{ports, partitions.Full}
		if stated {
			entry.membership = memberships[strings.ToLower(word)]
		} else if !entry.isGUID() {
			bareHosts = ports
		}
		switch {
		case entry.membership == partitions.NotMember:
			return nil, fmt.Errorf("%.80q is neither full nor limited", word)
		case entry.membership == partitions.Limited && bareHosts != "":
			// "$hosts=limited" must not make all but the last entry full members.
			return nil, fmt.Errorf("is =limited meant for %.80q too? Write =limited or =full after each entry of this list", bareHosts)
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

func (e addEntry) guids(fabric *plan.Topology) ([]sa.GUID, error) {
	if e.isGUID() || fabric == nil {
		guid, err := parseGUID(e.ports)
		if err != nil && !e.isGUID() {
			err = fmt.Errorf("%.80q is not a port GUID such as 0x0002c90300a1b2c3; for host names, give --topology", e.ports)
		}
		return []sa.GUID{guid}, err
	}
	list, adapter, narrowed := strings.Cut(e.ports, ":")
	if narrowed && adapter == "" {
		return nil, fmt.Errorf("%.80q names no adapter after its colon", e.ports)
	}
	hosts, err := hostlist.Expand(list)
	if err != nil {
		return nil, err
	}
	return fabric.HostPorts(hosts, adapter)
}
