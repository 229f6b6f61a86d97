package screen

import (
	"strings"

	"ipoib-agent/agent"
	"ipoib-agent/internal/base/finding"
)

// Verdict returns the line that `check --verdict` prints. Its first word says whether IP over InfiniBand works on this
// host: "works", "doubtful", "unknown" or "broken". The summary follows. Scripts act on the word, and show the rest to
// people.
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
