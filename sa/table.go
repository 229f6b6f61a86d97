package sa

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"ipoib-agent/internal/ib/rmpp"
)

// ErrBadTable means that a table came cut short, out of order, larger than
// 32 MiB, or with records of the wrong size. No part of such a table is returned.
var ErrBadTable = errors.New("the SA's table cannot be used")

const (
	strideOffset = 44 // AttributeOffset: the distance between records, in units of 8 bytes
	memberStride = 56
)

// A Query asks for all records of one kind that match the masked fields of Data.
type Query struct {
	Attribute Attribute
	Stride    int // the size of a record, rounded up to a multiple of 8 bytes
	Mask      Mask
	Data      Data
}

// Table returns the records that match a query, or nil if there are none. The whole table must arrive within the call's
// Timeout; otherwise the attempt times out, as if the SA had not answered at all.
func (c *Client) Table(ctx context.Context, call Call, q Query) ([][]byte, error) {
	answer, err := c.ask(ctx, call, Message{Method: MethodGetTable, Attribute: q.Attribute, Mask: q.Mask, Data: q.Data})
	switch {
	case errors.Is(err, StatusNoRecords):
		return nil, nil
	case err != nil:
		return nil, err
	case answer.table.stride != q.Stride:
		return nil, fmt.Errorf("%w: its records have %d bytes, not %d", ErrBadTable, answer.table.stride, q.Stride)
	}
	records := make([][]byte, 0, len(answer.table.Data)/q.Stride)
	return slices.AppendSeq(records, slices.Chunk(answer.table.Data, q.Stride)), nil
}

// Record returns the one record that matches a query, with a Get.
func (c *Client) Record(ctx context.Context, call Call, q Query) ([]byte, error) {
	answer, err := c.ask(ctx, call, Message{Method: MethodGet, Attribute: q.Attribute, Mask: q.Mask, Data: q.Data})
	if err != nil {
		return nil, err
	}
	return answer.Data[:min(q.Stride, len(answer.Data))], nil
}

// Members sends a GetTable for the MCMemberRecords that match the masked fields of r. Some drivers let this request
// through although they drop a Get of the same record.
func (c *Client) Members(ctx context.Context, call Call, r Member, mask Mask) ([]Member, error) {
	records, err := c.Table(ctx, call, Query{Attribute: AttrMember, Stride: memberStride, Mask: mask, Data: r.Encode()})
	if err != nil {
		return nil, err
	}
	var members []Member
	for _, record := range records {
		member := DecodeMember(record)
		if err := member.answers(r, mask); err != nil {
			return nil, err
		}
		members = append(members, member)
	}
	return members, nil
}

// A table is the answer to a GetTable, as far as it has arrived.
type table struct {
	rmpp.Joiner
	stride int
}

// add takes the next segment, and reports whether the table is now whole.
func (t *table) add(segment []byte) (whole bool, err error) {
	whole, err = t.Add(segment)
	if err != nil {
		return false, fmt.Errorf("%w: %w", ErrBadTable, err)
	}
	if !rmpp.Continues(segment) {
		t.stride = 8 * int(binary.BigEndian.Uint16(segment[strideOffset:]))
	}
	if whole && len(t.Data) > 0 && (t.stride == 0 || len(t.Data)%t.stride != 0) {
		return false, fmt.Errorf("%w: its %d bytes do not divide into records of %d", ErrBadTable, len(t.Data), t.stride)
	}
	return whole, nil
}
