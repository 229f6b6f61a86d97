package lab

import (
	"strings"

	"ipoib-agent/internal/sim/ibsim"
	"ipoib-agent/sa"
)

// PKeyTable returns the first 32 slots of a node's P_Key table.
func (f *Fabric) PKeyTable(node string) []sa.PKey {
	f.tb.Helper()
	n, err := ibsim.Attach(f.Socket, node)
	must(f.tb, err)
	defer n.Close()
	table, err := n.PKeys()
	must(f.tb, err)
	return table
}

// AwaitSweep waits for the heavy sweep that cause starts.
func (sm *SM) AwaitSweep(cause func()) {
	sm.tb.Helper()
	sweeps := func() int { return strings.Count(sm.Log(), "SUBNET UP") }
	before := sweeps()
	cause()
	Eventually(sm.tb, "a heavy sweep", func() bool { return sweeps() > before })
}
