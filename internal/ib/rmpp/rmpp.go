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
	HeaderSize  = 56 // the bytes of the common MAD header, the RMPP header and the SA header
	segmentSize = 256
	segmentData = segmentSize - HeaderSize
	saHeader    = 20 // the SA header counts as payload in every segment
)

// These are the offsets of the RMPP header's fields in a MAD, and the values that the fields can have.
const (
	offVersion = 24
	offType    = 25
	offFlags   = 26
	offStatus  = 27
	offNumber  = 28
	// In the first segment, this field has the payload length of the whole answer, or 0. In the last segment, it has
	// the payload length of that segment.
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

// Continues reports whether a datagram is an RMPP segment other than the first of its transfer.
func Continues(b []byte) bool { return Active(b) && binary.BigEndian.Uint32(b[offNumber:]) > 1 }

// A Splitter hands out an answer segment by segment. The zero Splitter is empty.
type Splitter struct {
	header, data []byte
	sent, total  uint32
}

// Split returns a Splitter for an answer, which is HeaderSize bytes of headers followed by the data. The payload length
// in the answer's RMPP header is copied into the first segment, so that a Joiner can check it.
func Split(answer []byte) Splitter {
	data := answer[HeaderSize:]
	segments := max(1, (len(data)+segmentData-1)/segmentData)
	return Splitter{header: answer[:HeaderSize], data: data, total: uint32(segments)}
}

// Next writes the answer's next RMPP segment into segment. It returns false, and writes nothing, if none is left.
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

// A Joiner reassembles the data of one answer from its RMPP segments. The zero Joiner is ready for use.
type Joiner struct {
	Data []byte // the data so far; it is complete once Add has returned true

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
