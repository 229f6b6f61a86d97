package guest

import (
	"encoding/binary"
	"sync"
	"sync/atomic"

	"ipoib-agent/internal/sim/ibsim"
	"ipoib-agent/sa"
)

// The offsets and values of the RMPP header (IBA volume 1, 13.6.2).
const (
	rmppType      = 25
	rmppFlags     = 26
	rmppSegment   = 28
	rmppNewWindow = 32 // only an ACK has this field

	rmppTypeData   = 1
	rmppTypeACK    = 2
	rmppFlagActive = 1
)

func isRMPP(mad *sa.MAD) bool { return mad[rmppFlags]&rmppFlagActive != 0 }

// isRMPPControl reports whether the MAD is an RMPP ACK, STOP or ABORT, rather than a data segment.
func isRMPPControl(mad *sa.MAD) bool { return isRMPP(mad) && mad[rmppType] != rmppTypeData }

// A tableSender holds back the RMPP segments of the SA's tables until the guest's receive window allows them, as the
// kernel of the SA's host would. The simulator sends all segments of a table at once, but the guest's kernel drops
// those beyond the window that it has granted.
type tableSender struct {
	limit atomic.Uint32 // the segments after this number are dropped; 0 drops none

	mu        sync.Mutex
	transfers map[uint64]*transfer // by transaction ID
}

type transfer struct {
	waiting []ibsim.Packet
	window  uint32 // the highest segment number that the guest's receive window allows
}

// add queues an RMPP segment from the simulator, and returns the queued segments that the guest's receive window allows
// now.
func (s *tableSender) add(segment ibsim.Packet) []ibsim.Packet {
	s.mu.Lock()
	defer s.mu.Unlock()
	id := transactionID(&segment.MAD)
	if segmentNumber(&segment.MAD) == 1 {
		s.transfers[id] = &transfer{window: 1}
	}
	t := s.transfers[id]
	if limit := s.limit.Load(); t == nil || limit != 0 && segmentNumber(&segment.MAD) > limit {
		return nil
	}
	t.waiting = append(t.waiting, segment)
	return t.release()
}

// acknowledge handles an RMPP ACK, STOP or ABORT from the guest. An ACK moves the receive window, and the queued
// segments that now fit in it are returned. A STOP or ABORT discards the rest of the table.
func (s *tableSender) acknowledge(mad *sa.MAD) []ibsim.Packet {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.transfers[transactionID(mad)]
	if t == nil || mad[rmppType] != rmppTypeACK {
		delete(s.transfers, transactionID(mad))
		return nil
	}
	t.window = binary.BigEndian.Uint32(mad[rmppNewWindow:])
	return t.release()
}

func (t *transfer) release() (ready []ibsim.Packet) {
	n := 0
	for n < len(t.waiting) && segmentNumber(&t.waiting[n].MAD) <= t.window {
		n++
	}
	ready = t.waiting[:n]
	t.waiting = t.waiting[n:]
	return ready
}

func transactionID(mad *sa.MAD) uint64 { return binary.BigEndian.Uint64(mad[8:]) }
func segmentNumber(mad *sa.MAD) uint32 { return binary.BigEndian.Uint32(mad[rmppSegment:]) }
