package finding

import (
	"fmt"
	"slices"
)

// A Severity is a monitoring plugin's state, and its exit code.
type Severity int

// The severities.
const (
	OK Severity = iota
	Warning
	Critical
	Unknown
)

var names = []string{"OK", "WARNING", "CRITICAL", "UNKNOWN"}

func (s Severity) String() string { return names[s] }

// Outranks reports whether s matters more than other. Critical outranks Unknown:
// what is known to be broken comes first.
func (s Severity) Outranks(other Severity) bool {
	rank := [...]int{OK: 0, Warning: 1, Unknown: 2, Critical: 3}
	return rank[s] > rank[other]
}

// MarshalText writes the severity as its word.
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
