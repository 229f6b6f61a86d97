package sa

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/synctest"

	"ipoib-agent/internal/ib/rmpp"
)

// segments answers a request with n records, whose MLIDs count from 0. It is
// written out from IBA volume 1, 13.6.2, and does not use package rmpp.
func (r request) segments(n int) [][]byte {
	var data []byte
	for i := range n {
		record := (&Member{MGID: GID{1}, MLID: uint16(i)}).Encode()
		data = append(data, record[:56]...)
	}
	parts := slices.Collect(slices.Chunk(data, 200))
	if n == 0 {
		parts = [][]byte{nil}
	}
	var all [][]byte
	for i, part := range parts {
		b := r.answer(0)
		b[3], b[24], b[25], b[26], b[45] = 0x92, 1, 1, 1, 7
		binary.BigEndian.PutUint32(b[28:], uint32(i+1))
		if i == 0 {
			b[26] |= 2
			binary.BigEndian.PutUint32(b[32:], uint32(len(data)+20*len(parts)))
		}
		if i == len(parts)-1 {
			b[26] |= 4
			binary.BigEndian.PutUint32(b[32:], uint32(len(part)+20))
		}
		copy(b[56:], part)
		all = append(all, b)
	}
	return all
}

// members asks once for the table of group 1, and delivers what answer returns.
func (p *peer) members(t *testing.T, answer func(request) [][]byte) (members []Member, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		members, err = p.Members(t.Context(), Call{Timeout: call.Timeout}, Member{MGID: GID{1}}, MaskMGID)
	}()
	for _, b := range answer(<-p.requests) {
		p.incoming <- datagram{bytes: b}
	}
	<-done
	synctest.Wait()
	return members, err
}

func TestTablesArriveWhole(t *testing.T) {
	for name, change := range map[string]func([][]byte) [][]byte{
		"as sent": func(s [][]byte) [][]byte { return s },
		"twice": func(s [][]byte) (twice [][]byte) {
			for _, b := range s {
				twice = append(twice, b, b)
			}
			return twice
		},
		"with no length announced": func(s [][]byte) [][]byte {
			if len(s) > 1 {
				clear(s[0][32:36])
			}
			return s
		},
	} {
		for _, n := range []int{0, 1, 3, 4, 25, 26, 5000} { // 25 fill their last segment
			withPeer(t, 1, func(t *testing.T, p *peer) {
				got, err := p.members(t, func(r request) [][]byte { return change(r.segments(n)) })
				if err != nil || len(got) != n || (got == nil) != (n == 0) {
					t.Fatalf("%d records %s: got %d, %v", n, name, len(got), err)
				}
				for i, m := range got {
					if int(m.MLID) != i {
						t.Fatalf("%d records %s: number %d is %+v", n, name, i, m)
					}
				}
				want := [len(resultNames)]uint64{ResultOK: 1}
				if n == 0 {
					want = [len(resultNames)]uint64{ResultNoRecords: 1}
				}
				if c := p.meter.Read(); c.Gets != want {
					t.Errorf("%d records %s: counted %v", n, name, c.Gets)
				}
			})
		}
	}
}

func TestDamagedTableIsNeverAShorterTable(t *testing.T) {
	set := func(segment, offset int, values ...byte) func([][]byte) [][]byte {
		return func(s [][]byte) [][]byte { copy(s[segment][offset:], values); return s }
	}
	// The table has 50 records, in 14 full segments.
	for name, c := range map[string]struct {
		damage func([][]byte) [][]byte
		want   error
	}{
		"no end":                     {func(s [][]byte) [][]byte { return s[:7] }, ErrTimeout},
		"no start":                   {func(s [][]byte) [][]byte { return s[1:] }, ErrBadTable},
		"a gap":                      {func(s [][]byte) [][]byte { return slices.Delete(s, 3, 4) }, ErrBadTable},
		"out of order":               {func(s [][]byte) [][]byte { s[3], s[4] = s[4], s[3]; return s }, ErrBadTable},
		"a short segment":            {func(s [][]byte) [][]byte { s[3] = s[3][:200]; return s }, ErrBadTable},
		"an early end":               {set(6, 26, 5, 0, 0, 0, 0, 7, 0, 0, 0, 220), ErrBadTable},
		"a last record missing":      {set(13, 35, 220-56), ErrBadTable},
		"a second start":             {set(2, 26, 3), ErrBadTable},
		"an abort":                   {set(5, 25, 4, 1, 118), ErrBadTable},
		"no records, half way":       {set(5, 4, 3), ErrBadTable},
		"a stride of 0":              {set(0, 45, 0), ErrBadTable},
		"a stride that leaves some":  {set(0, 45, 8), ErrBadTable},
		"a stride of two records":    {set(0, 45, 14), ErrBadTable},
		"a stride that is too short": {set(0, 45, 5), ErrBadTable},
		"a huge length":              {set(0, 32, 0x7f), rmpp.ErrTooLarge},
		"no RMPP":                    {set(0, 24, 0, 0, 0), ErrBadTable},
		"cut by the simulator":       {set(0, 24, 0, 0, 1), ErrBadTable},
		"a refusal":                  {set(0, 4, 1), StatusNoResources},
		"the answer to a Get":        {func(s [][]byte) [][]byte { s[0][3] = 0x81; return s[:1] }, ErrTimeout},
	} {
		withPeer(t, 1, func(t *testing.T, p *peer) {
			got, err := p.members(t, func(r request) [][]byte { return c.damage(r.segments(50)) })
			if got != nil || !errors.Is(err, c.want) {
				t.Errorf("%s: got %d records and %v, want %v", name, len(got), err, c.want)
			}
			if got, err := p.members(t, func(r request) [][]byte { return r.segments(9) }); len(got) != 9 {
				t.Errorf("after %s: got %d records and %v", name, len(got), err)
			}
		})
	}
}

func TestTableOfAnotherGroupIsAnError(t *testing.T) {
	withPeer(t, 1, func(t *testing.T, p *peer) {
		if got, err := p.members(t, func(r request) [][]byte { s := r.segments(2); s[0][56+56] = 2; return s }); err == nil {
			t.Errorf("got %+v", got)
		}
	})
}

func TestEndlessTableStopsAtTheLimit(t *testing.T) {
	s := request{}.segments(8)
	clear(s[0][32:36])
	var endless table
	_, err := endless.add(s[0])
	for number := uint32(2); err == nil; number++ {
		binary.BigEndian.PutUint32(s[1][28:], number)
		_, err = endless.add(s[1])
	}
	if size := len(endless.Data); !errors.Is(err, rmpp.ErrTooLarge) || size > 32<<20 || size < 32<<20-200 {
		t.Errorf("got %v after %d bytes", err, size)
	}
}

func TestOnlyAnswersCountAsLatency(t *testing.T) {
	withPeer(t, 2, func(t *testing.T, p *peer) {
		answered, failed := p.get(t.Context(), 1), p.get(t.Context(), 2)
		p.deliver((<-p.requests).answer(StatusBusy))
		p.incoming <- datagram{err: io.ErrClosedPipe}
		wantError(t, answered, StatusBusy)
		wantError(t, failed, ErrTransport)
		c := p.meter.Read()
		if count, _, _ := c.Latency(); count != 1 || c.Gets[ResultError] != 2 {
			t.Errorf("%d answers were timed; counts are %+v", count, c)
		}
	})
}

// Whatever arrives, a table that is called whole has the data of segments 1 to
// n in order, at the announced length, and survives being split again.
func FuzzTable(f *testing.F) {
	for _, n := range []int{0, 1, 4, 25} {
		f.Add(slices.Concat(request{}.segments(n)...))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		var got table
		var want, first []byte
		taken := 0
		for segment := range slices.Chunk(stream, len(MAD{})) {
			whole, err := got.add(segment)
			if errors.Is(err, rmpp.ErrRepeated) {
				continue
			} else if err != nil {
				return
			}
			if taken++; int(binary.BigEndian.Uint32(segment[28:])) != taken {
				t.Fatalf("took % x as segment %d", segment[:36], taken)
			} else if taken == 1 {
				first = segment
			}
			if want = append(want, segment[56:]...); whole {
				checkWhole(t, &got, first, want, taken)
				return
			}
		}
	})
}

func checkWhole(t *testing.T, got *table, first, sent []byte, segments int) {
	size, announced := len(got.Data), int(binary.BigEndian.Uint32(first[32:]))
	if !bytes.HasPrefix(sent, got.Data) || announced != 0 && announced != size+20*segments || size > 0 && size%got.stride != 0 {
		t.Fatalf("%d bytes in %d segments with stride %d, where %d were announced", size, segments, got.stride, announced)
	}
	answer := slices.Concat(first[:56], got.Data)
	clear(answer[32:36])
	var again table
	var segment [len(MAD{})]byte
	var whole bool
	for split := rmpp.Split(answer); split.Next(&segment); {
		whole, _ = again.add(segment[:])
	}
	if !whole || !bytes.Equal(again.Data, got.Data) {
		t.Fatalf("%d bytes became %d", size, len(again.Data))
	}
}
