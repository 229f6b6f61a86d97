package audit

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"ipoib-agent/internal/base/glob"
	"ipoib-agent/internal/base/hostlist"
)

// A Pattern is a glob for host names or node descriptions.
type Pattern string

var hostRange = regexp.MustCompile(`\[[\d,-]*(\d\d|,)[\d,-]*\]`)

// ParsePattern checks a glob.
func ParsePattern(s string) (Pattern, error) {
	if s = strings.TrimSpace(s); !glob.Valid(s) {
		return "", fmt.Errorf("%q is not a glob such as 'gpu1*'", s)
	}
	if r := hostRange.FindString(s); r != "" {
		return "", fmt.Errorf("%q looks like a host list, but in a glob %s matches only one character; use * and ?, or repeat --node", s, r)
	}
	return Pattern(strings.ToLower(s)), nil
}

func (p Pattern) matches(description string) bool {
	host, _, _ := strings.Cut(description, " ")
	return glob.Match(string(p), description) || glob.Match(string(p), host) || glob.Match(string(p), hostlist.Key(host)) ||
		hostlist.IsName(string(p)) && strings.EqualFold(hostlist.Key(string(p)), host)
}

// Patterns add up. With none, everything matches.
type Patterns []Pattern

// Match reports whether a node description, or the host that it names, is wanted.
func (all Patterns) Match(description string) bool {
	return len(all) == 0 || slices.ContainsFunc(all, func(p Pattern) bool { return p.matches(description) })
}

func (all Patterns) String() string {
	quoted := make([]string, len(all))
	for i, p := range all {
		quoted[i] = strconv.Quote(string(p))
	}
	return strings.Join(quoted, " or ")
}

// clause returns words and the patterns, or nothing if there are none.
func (all Patterns) clause(words string) string {
	if len(all) == 0 {
		return ""
	}
	return words + " " + all.String()
}
