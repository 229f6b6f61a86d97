package hostlist

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"ipoib-agent/internal/base/text"
)

// Fold returns names as a list that every Slurm and pdsh read, such as
// login,n[3,7-9]. It sorts them, and drops empty and repeated ones. Each other
// name must satisfy IsName.
func Fold(names []string) string { return strings.Join(fold(names), ",") }

// Describe takes the host names of some ports, and folds them into a list for people to read. Empty names are counted
// at the end, as in "n[1-3] and 2 ports with no host name". Unlike Fold, it also folds names with a suffix, as in
// n[1-9]-ib, which not every release of Slurm can read.
func Describe(names []string) string {
	stems := map[string][]string{} // the names up to their last digit, by the suffix that follows, such as "-ib"
	unnamed := 0
	for _, name := range names {
		if name == "" {
			unnamed++
		}
		stem := cmp.Or(strings.TrimRightFunc(name, func(r rune) bool { return !unicode.IsDigit(r) }), name)
		suffix := name[len(stem):]
		stems[suffix] = append(stems[suffix], stem)
	}
	var parts []string
	for _, suffix := range slices.Sorted(maps.Keys(stems)) {
		for _, part := range fold(stems[suffix]) {
			parts = append(parts, part+suffix)
		}
	}
	list := strings.Join(parts, ",")
	if unnamed == 0 {
		return list
	}
	rest := text.Count(unnamed, "port", "ports") + " with no host name"
	if list == "" {
		return rest
	}
	return list + " and " + rest
}

// A numbered is a host name split into its trailing digits and the text before them, such as "gpu" and "017".
type numbered struct{ prefix, digits string }

// fold returns the sorted entries of a host list. Names that differ only in the number at their end become one entry,
// such as n[3,7-9]. Empty and repeated names are dropped.
func fold(names []string) (parts []string) {
	const maxDigits = 9
	var hosts []numbered
	for _, name := range names {
		prefix := strings.TrimRight(name, "0123456789")
		switch {
		case name == "":
		case prefix == "" || len(name)-len(prefix) > maxDigits:
			hosts = append(hosts, numbered{prefix: name})
		default:
			hosts = append(hosts, numbered{prefix, name[len(prefix):]})
		}
	}
	slices.SortFunc(hosts, func(a, b numbered) int {
		return cmp.Or(cmp.Compare(a.prefix, b.prefix), len(a.digits)-len(b.digits), cmp.Compare(a.digits, b.digits))
	})
	hosts = slices.Compact(hosts)
	for len(hosts) > 0 {
		first := hosts[0]
		n := 1
		for first.digits != "" && n < len(hosts) && hosts[n].prefix == first.prefix {
			n++
		}
		if n == 1 {
			parts = append(parts, first.prefix+first.digits)
		} else {
			parts = append(parts, first.prefix+"["+ranges(hosts[:n])+"]")
		}
		hosts = hosts[n:]
	}
	return parts
}

// ranges writes the numbers of hosts as ranges, such as "3,7-9". A program that expands a range pads all its numbers
// with zeros to the width of the first, so only numbers that are padded that way are joined.
func ranges(hosts []numbered) string {
	var parts []string
	for len(hosts) > 0 {
		first := hosts[0].digits
		start, _ := strconv.Atoi(first) // it cannot fail, since fold allows only nine digits
		n := 1
		for n < len(hosts) && hosts[n].digits == fmt.Sprintf("%0*d", len(first), start+n) {
			n++
		}
		if n > 1 {
			first += "-" + hosts[n-1].digits
		}
		parts = append(parts, first)
		hosts = hosts[n:]
	}
	return strings.Join(parts, ",")
}
