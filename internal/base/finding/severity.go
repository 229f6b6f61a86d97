package finding

import (
	"fmt"
	"slices"
)

// A Severity says how serious a finding is. Its values are the states of a Nagios-style monitoring plugin, and the
// number of each is the plugin's exit code for that state.
type Severity int

// These are the severities. Their numbers, 0 to 3, are the exit codes of a monitoring plugin.
const (
	OK Severity = iota
	Warning
	Critical
	Unknown
)

var names = []string{"OK", "WARNING", "CRITICAL", "UNKNOWN"}

func (s Severity) String() string { return names[s] }

// Outranks reports whether s is more serious than other, in the order OK, Warning, Unknown, Critical. That is not the
// order of their numbers: what is known to be broken matters more than what could not be checked.
func (s Severity) Outranks(other Severity) bool {
	rank := [...]int{OK: 0, Warning: 1, Unknown: 2, Critical: 3}
	return rank[s] > rank[other]
}

// MarshalText encodes the severity as its name, which String returns, and not as a number.
func (s Severity) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (s *Severity) UnmarshalText(word []byte) error {
	n := slices.Index(names, string(word))
	if n < 0 {
		return fmt.Errorf("%.20q is not a severity", word)
	}
	*s = Severity(n)
	return nil
}
