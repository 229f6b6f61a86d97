package subnet

import "ipoib-agent/sa"

// StandingBySlot0 is Standing for an RDMA library that uses only the first P_Key of a port.
// A table may have both forms of one key, so the form in slot 0 says whether the port is a full member.
func (m *Model) StandingBySlot0(guid sa.GUID, pkey sa.PKey) Standing {
	standing := m.Standing(guid, pkey)
	if first := m.Slot0(guid); first.Full() == pkey.Full() {
		standing.Full = AnswerOf(first == first.Full())
	}
	return standing
}
