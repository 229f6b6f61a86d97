package lab

import (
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
