package hostlist

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"ipoib-agent/internal/base/secret"
	"ipoib-agent/internal/base/text"
)

// MaxNames is the most names that a list may stand for. A repeated name counts each time.
const MaxNames = 200_000

// Expand returns the names of a list, in its order and each once. Commas or
// white space separate the entries. A list that names no host is an error.
func Expand(list string) ([]string, error) {
	var patterns []pattern
	total := 0
	for entry := range Entries(list) {
		p, err := parsePattern(entry)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", secret.Quote(entry), err)
		}
		total += p.count()
		if total > MaxNames {
			return nil, fmt.Errorf("the list has more than %s names, which is the limit", text.Thousands(MaxNames))
		}
		patterns = append(patterns, p)
	}
	if total == 0 {
		return nil, errors.New("the list names no host")
	}

	names := make([]string, 0, total)
	seen := make(map[string]bool, total)
	for _, p := range patterns {
		p.each("", func(name string) {
			if !seen[name] {
				seen[name] = true
				names = append(names, name)
			}
		})
	}
	if err := checkDomains(names); err != nil {
		return nil, err
	}
	return names, nil
}

// checkDomains returns an error if two host names differ only in their domains, as n1.a.org and n1.b.org do. Hosts are
// compared by the part of the name before the first dot (see Key), so the two would be taken for one host. A name and a
// shortened form of it, such as n1 or n1.a, are accepted.
func checkDomains(names []string) error {
	byKey := map[string]string{}
	for _, name := range names {
		name = strings.TrimSuffix(name, ".")
		if !strings.Contains(name, ".") {
			continue
		}
		key := Key(name)
		other := cmp.Or(byKey[key], name)
		shorter, longer := strings.ToLower(other)+".", strings.ToLower(name)+"."
		if !strings.HasPrefix(longer, shorter) && !strings.HasPrefix(shorter, longer) {
			return fmt.Errorf("%s and %s are one host to the fabric, because names count only up to the first dot; "+
				"give them different short names in a node name map", other, name)
		}
		if len(name) >= len(other) {
			byKey[key] = name
		}
	}
	return nil
}

// These are the column headings that Slurm's commands print unless they get the flag -h. In a host list, the heading of
// a column of hosts is skipped, and any other heading is an error.
var (
	hostHeadings  = []string{"NODELIST", "HOSTNAMES", "NODE_ADDR"}
	otherHeadings = []string{"NODES", "PARTITION", "STATE", "AVAIL", "TIMELIMIT", "REASON", "JOBID"}
)

// Entries yields the entries of a list as they are written, such as n[1,3]. It leaves
// out the heading that sinfo prints above a list of hosts.
func Entries(list string) iter.Seq[string] {
	return func(yield func(string) bool) {
		rest := strings.TrimPrefix(list, "\ufeff")
		for rest != "" {
			var entry string
			entry, rest = cutEntry(rest)
			isHeading := func(heading string) bool { return strings.EqualFold(heading, entry) }
			if entry == "" || slices.ContainsFunc(hostHeadings, isHeading) {
				continue
			}
			if !yield(entry) {
				return
			}
		}
	}
}

// cutEntry cuts list at the first separator outside brackets.
func cutEntry(list string) (entry, rest string) {
	inBrackets := false
	for i, r := range list {
		switch {
		case r == '[' || r == ']':
			inBrackets = r == '['
		case !inBrackets && (r == ',' || unicode.IsSpace(r)):
			return list[:i], list[i+len(string(r)):]
		}
	}
	return list, ""
}

// A pattern is one entry of a host list, cut after each closing bracket. For example, r[1-2]n[1,5]-ib has the segments
// r[1-2], n[1,5] and -ib.
type pattern []segment

// A segment is a piece of a host pattern: literal text, and the ranges of numbers in the brackets that follow it, as in
// n[1,5]. The last segment of a pattern has only text.
type segment struct {
	text  string
	spans []span
}

// A span is a range of numbers in a host pattern, such as 001-064, with both ends included. Each number is padded with
// zeros to the width with which the first is written.
type span struct {
	first, last uint64
	width       int
}

func (s span) format(n uint64) string { return fmt.Sprintf("%0*d", s.width, n) }

func parsePattern(entry string) (pattern, error) {
	var p pattern
	var longest strings.Builder // the longest name that p stands for
	for opened := true; opened && longest.Len() <= maxName; {
		var s segment
		s.text, entry, opened = strings.Cut(entry, "[")
		if strings.Contains(s.text, "]") {
			return nil, errors.New("a ] has no [ before it")
		}
		widest := ""
		if opened {
			inside, rest, closed := strings.Cut(entry, "]")
			if !closed || strings.Contains(inside, "[") {
				return nil, errors.New("a [ is not closed")
			}
			for part := range strings.SplitSeq(inside, ",") {
				r, err := parseSpan(strings.TrimSpace(part))
				if err != nil {
					return nil, err
				}
				last := r.format(r.last)
				if len(last) > len(widest) {
					widest = last
				}
				s.spans = append(s.spans, r)
			}
			entry = rest
		}
		longest.WriteString(s.text + widest)
		p = append(p, s)
	}
	return p, checkName(longest.String())
}

func parseSpan(part string) (span, error) {
	low, high, isRange := strings.Cut(part, "-")
	if !isRange {
		high = low
	}
	first, errLow := strconv.ParseUint(low, 10, 63)
	last, errHigh := strconv.ParseUint(high, 10, 63)
	switch {
	case errLow != nil || errHigh != nil:
		return span{}, fmt.Errorf("%s in brackets is not a number or a range such as 1-9", secret.Quote(part))
	case first > last:
		return span{}, fmt.Errorf("the range %.40s runs backwards", secret.Hide(part))
	}
	return span{first, last, len(low)}, nil
}

func checkName(name string) error {
	if _, err := netip.ParseAddr(name); err == nil {
		return errors.New("this is an IP address, but the fabric knows hosts only by their names")
	}
	switch {
	case slices.Contains(otherHeadings, name):
		return errors.New("this is a heading of Slurm's; give only the names, as `sinfo -ho %N` prints them")
	case secret.Is(name):
		// If a secret key of the fabric were accepted as a host's name, it would later be printed in the list of
		// absent hosts.
		return errors.New("this looks like a key, or a GUID without its 0x, and not like the name of a host")
	case IsName(name):
		return nil
	case len(name) > maxName:
		return fmt.Errorf("a host name has at most %d characters", maxName)
	case strings.EqualFold(name, "all"):
		return errors.New("to Slurm this means every node; name the hosts")
	case strings.Contains(name, "\x00"):
		return errors.New("the list has NUL bytes, as UTF-16 has; save it as UTF-8")
	}
	return errors.New("a host name starts with a letter or digit, and has only those, '.', '-' and '_'")
}

// count returns how many names p stands for, or MaxNames+1 if they are more than MaxNames.
func (p pattern) count() int {
	const tooMany = MaxNames + 1
	total := uint64(1)
	for _, s := range p[:len(p)-1] {
		var n uint64
		for _, r := range s.spans {
			n = min(n+r.last-r.first+1, tooMany)
		}
		total = min(total*n, tooMany)
	}
	return int(total)
}

// each expands the pattern, and calls found with every resulting host name. It puts prefix in front of each name.
func (p pattern) each(prefix string, found func(string)) {
	prefix += p[0].text
	if len(p) == 1 {
		found(prefix)
	}
	for _, r := range p[0].spans {
		for n := r.first; n <= r.last; n++ {
			p[1:].each(prefix+r.format(n), found)
		}
	}
}
