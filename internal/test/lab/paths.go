package lab

import (
	"fmt"
	"strings"
)

// CanTalk reports whether the SA gives one node a path to another, in any partition.
// It runs saquery on the first node.
func (f *Fabric) CanTalk(from, to string) bool {
	f.tb.Helper()
	source, target := fmt.Sprint(f.Port(from).LID), fmt.Sprint(f.Port(to).LID)
	return strings.Contains(f.Run(from, "saquery", "PR", "-t", "10000", "--slid", source, "--dlid", target), "PathRecord")
}
