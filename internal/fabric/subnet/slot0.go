package subnet

import "ipoib-agent/sa"

// StandingBySlot0 is like Standing, but for an RDMA library that uses only the P_Key in slot 0 of a port. A P_Key
// table may have both the full and the limited form of one key, so the form in slot 0 decides whether the port counts
// as a full member.
func (m *Model) StandingBySlot0(guid sa.GUID, pkey sa.PKey) Standing {
	standing := m.Standing(guid, pkey)
	if first := m.Slot0(guid); first.Full() == pkey.Full() {
		standing.Full = AnswerOf(first == first.Full())
	}
	return standing
}
