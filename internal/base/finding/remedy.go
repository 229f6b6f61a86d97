package finding

import (
	"fmt"
	"regexp"
	"strings"

	"ipoib-agent/sa"
)

// Each remedy has one wording, whichever command gives it.
const (
	// Replug is for a link that is down, degraded or flapping.
	Replug = "plug the cable in again, or replace it"
	// CheckThere is for a port that could join its group, but has not.
	CheckThere = "the interface may be down or missing: run `ipoib-agent check` there"
)

// Raise is for an interface or a bond that is administratively down.
func Raise(link string) string { return fmt.Sprintf("run `ip link set %s up`", ShellWord(link)) }

// ShellWord makes a name from outside safe to stand in a command that a hint offers.
func ShellWord(name string) string {
	if plainWord.MatchString(name) {
		return name
	}
	return "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
}

var plainWord = regexp.MustCompile(`^[\w.+@%=:,/-]+$`)

const otherManagers = ". With UFM or a manager in a switch, make the change there"

// Edit adds to a change of a partition the way to make it. We cannot see the subnet
// manager's rules, and a rule written blindly can throw other hosts out. So a hint
// names one change in words, and leaves the edit to plan, with these flags.
func Edit(change string, pkey sa.PKey, flags string) string {
	return fmt.Sprintf("%s. On the OpenSM host, `ipoib-agent plan --partitions /etc/opensm/partitions.conf --pkey %s %s --diff` prints the edit%s",
		change, pkey, flags, otherManagers)
}

// Hints shortens the hints of one output, so that it names the other subnet
// managers only once. The zero Hints is ready.
type Hints struct{ said bool }

// Next returns a hint without what the earlier ones have said.
func (h *Hints) Next(hint string) string {
	first := ""
	if at := strings.Index(hint, otherManagers); at >= 0 && !h.said {
		first, hint, h.said = hint[:at+len(otherManagers)], hint[at+len(otherManagers):], true
	}
	return first + strings.ReplaceAll(hint, otherManagers, "")
}
