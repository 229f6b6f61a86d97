package subnet

import "ipoib-agent/sa"

// StandingBySlot0 is like Standing, but for an RDMA library that uses only slot 0 of a port's P_Key table. A table may
// have both the full and the limited form of one key, so if slot 0 holds pkey, the form there decides whether the port
// counts as a full member. If slot 0 holds another key or is not known, the result is that of Standing.
func (m *Model) StandingBySlot0(guid sa.GUID, pkey sa.PKey) Standing {
	standing := m.Standing(guid, pkey)
	if first := m.Slot0(guid); first.Full() == pkey.Full() {
		standing.Full = AnswerOf(first == first.Full())
	}
	return standing
}
