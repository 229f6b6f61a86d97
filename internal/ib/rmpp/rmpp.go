// Package rmpp splits and joins the SA's answers that need several datagrams,
// in the format of the reliable multi-packet protocol (IBA volume 1, 13.6).
//
// Acknowledging and repeating segments is the kernel's work.
package rmpp

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// MaxSize is the most data that an answer may hold. The largest table that is
// asked for, the ports of a full subnet of 49,151 LIDs, has about half of that.
const MaxSize = 32 << 20

// Each segment repeats the headers, and carries the next part of the data.
const (
	HeaderSize  = 56 // the common, the RMPP and the SA header
	segmentSize = 256
	segmentData = segmentSize - HeaderSize
	saHeader    = 20 // the SA header counts as payload in every segment
)

// The fields of the RMPP header.
const (
	offVersion = 24
	offType    = 25
	offFlags   = 26
	offStatus  = 27
	offNumber  = 28
	// The first segment gives the length of the whole payload here, or 0. The last gives its own length.
	offPayload = 32

	version  = 1
	typeData = 1

	flagActive = 1
	flagFirst  = 2
	flagLast   = 4
)

var (
	// ErrTooLarge means that an answer holds more than MaxSize.
	ErrTooLarge = fmt.Errorf("it is larger than the limit of %d MiB", MaxSize>>20)
	// ErrRepeated means that a segment has been seen before. That does no harm.
	ErrRepeated = errors.New("a segment came twice")

	errNoSegment = errors.New("it did not come in RMPP segments")
	errCut       = errors.New("its length is not the one that the SA announced")
)

// Active reports whether a datagram is part of an RMPP transfer.
func Active(b []byte) bool { return len(b) >= HeaderSize && b[offFlags]&flagActive != 0 }

// Continues reports whether a datagram is a segment other than the first.
func Continues(b []byte) bool { return Active(b) && binary.BigEndian.Uint32(b[offNumber:]) > 1 }

// A Splitter hands out an answer segment by segment. The zero Splitter is empty.
type Splitter struct {
	header, data []byte
	sent, total  uint32
}

// Split prepares to hand out an answer, which is HeaderSize bytes and the data.
// A length that its header announces is passed on, so that a Joiner can check it.
func Split(answer []byte) Splitter {
	data := answer[HeaderSize:]
	segments := max(1, (len(data)+segmentData-1)/segmentData)
	return Splitter{header: answer[:HeaderSize], data: data, total: uint32(segments)}
}

// Next writes the next segment, if there is one.
func (s *Splitter) Next(segment *[segmentSize]byte) bool {
	if s.sent == s.total {
		return false
	}
	s.sent++
	clear(segment[:])
	copy(segment[:], s.header)
	n := copy(segment[HeaderSize:], s.data)
	s.data = s.data[n:]

	segment[offVersion] = version
	segment[offType] = typeData
	segment[offFlags] = flagActive
	segment[offStatus] = 0
	var payload uint32
	if s.sent == 1 {
		segment[offFlags] |= flagFirst
		payload = binary.BigEndian.Uint32(s.header[offPayload:])
	}
	if s.sent == s.total {
		segment[offFlags] |= flagLast
		if payload == 0 {
			payload = uint32(saHeader + n)
		}
		// The memory of a large answer can now be freed.
		s.header = nil
		s.data = nil
	}
	binary.BigEndian.PutUint32(segment[offNumber:], s.sent)
	binary.BigEndian.PutUint32(segment[offPayload:], payload)
	return true
}

// A Joiner collects the data of one answer. The zero Joiner is ready.
type Joiner struct {
	Data []byte // whole only once Add has reported the end

	segments  uint32
	announced uint64 // the payload length in bytes that the first segment gave for all segments, or 0
}

// Add takes the next segment, and reports whether it was the last. After any
// error but ErrRepeated the answer is lost.
func (j *Joiner) Add(segment []byte) (last bool, err error) {
	if !Active(segment) || segment[offVersion] != version {
		return false, errNoSegment
	}
	if segment[offType] != typeData || segment[offStatus] != 0 {
		return false, fmt.Errorf("the SA broke it off (RMPP type %d, status %d)", segment[offType], segment[offStatus])
	}
	var (
		number  = binary.BigEndian.Uint32(segment[offNumber:])
		payload = uint64(binary.BigEndian.Uint32(segment[offPayload:]))
		first   = segment[offFlags]&flagFirst != 0
	)
	switch {
	case number >= 1 && number <= j.segments:
		return false, ErrRepeated
	case number != j.segments+1 || first != (number == 1):
		return false, fmt.Errorf("segment %d came when the next was %d", number, j.segments+1)
	case first && payload > (MaxSize/segmentData+1)*segmentSize:
		return false, ErrTooLarge
	case first:
		j.announced = payload
		j.Data = make([]byte, 0, payload)
	}
	j.segments++

	size := uint64(segmentData)
	last = segment[offFlags]&flagLast != 0
	if last {
		if payload < saHeader || payload > saHeader+segmentData {
			return false, errCut
		}
		size = payload - saHeader
	}
	data := segment[HeaderSize:]
	total := uint64(len(j.Data)) + size
	asAnnounced := j.announced == 0 || j.announced == total+uint64(j.segments)*saHeader
	switch {
	case total > MaxSize:
		return false, ErrTooLarge
	case uint64(len(data)) < size, last && !asAnnounced:
		return false, errCut
	}
	j.Data = append(j.Data, data[:size]...)
	return last, nil
}
