package screen

import (
	"strings"

	"ipoib-agent/agent"
	"ipoib-agent/internal/base/finding"
)

// Verdict returns the line of check --verdict: one fixed word that says whether IP
// works, and then the summary. Scripts act on the word, and show the rest to people.
func Verdict(s *agent.Snapshot) string {
	word := "works"
	switch {
	case s.Severity() == finding.Critical:
		word = "broken"
	case s.Severity() == finding.Unknown:
		word = "unknown"
	case s.PingMayFail():
		word = "doubtful"
	}
	_, summary, _ := strings.Cut(s.Summary(), ": ")
	return word + " " + summary + "\n"
}
