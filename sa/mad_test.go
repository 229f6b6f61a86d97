package sa

import (
	"bytes"
	"encoding/hex"
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// A Set, written out by hand from IBA volume 1, 15.2.1 and 15.2.5.17.
const setOnTheWire = `
	01 03 02 02  0000 0000  0102030405060708  0038 0000 00000000
	000000000000000000000000  0000000000000000  0000 0000  00000000000133f7
	ff12401b800100000000 0000ffffffff  fe80000000000000 0002c90300a1b2c3
	00000b1b  c001  84  12  8001  87  92  5 abcde 40  21`

var set = Member{
	MGID:    GID{0xff, 0x12, 0x40, 0x1b, 0x80, 0x01, 12: 0xff, 0xff, 0xff, 0xff},
	PortGID: NewGID(0xfe80<<48, 0x0002c90300a1b2c3),
	QKey:    0x0b1b, MLID: 0xc001, MTUSelector: Exactly, MTU: 4, TClass: 0x12, PKey: 0x8001,
	RateSelector: Exactly, Rate: 7, LifeSelector: Exactly, Life: 18,
	SL: 5, FlowLabel: 0xabcde, HopLimit: 0x40, Scope: 2, JoinState: FullMember,
}

func wire(tb testing.TB) []byte {
	b, err := hex.DecodeString(strings.Join(strings.Fields(setOnTheWire), ""))
	if err != nil {
		tb.Fatal(err)
	}
	return b
}

func TestEncodingMatchesTheSpecification(t *testing.T) {
	m := Message{Method: MethodSet, TID: 0x0102030405060708, Attribute: AttrMember, Mask: 0x133f7, Data: set.Encode()}
	var want MAD
	copy(want[:], wire(t))
	if diff := cmp.Diff(want, m.Encode()); diff != "" {
		t.Error(diff)
	}
	got, err := Decode(wire(t))
	if err != nil || got != m || got.Data.Member() != set {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestMaskBits(t *testing.T) {
	const linuxJoin, create = 0x10083, 0x130c7
	if got := MaskMGID | MaskPortGID | MaskPKey | MaskJoinState; got != linuxJoin {
		t.Errorf("got %#x, want %#x", got, linuxJoin)
	}
	if got := linuxJoin | MaskQKey | MaskTClass | MaskSL | MaskFlowLabel; got != create {
		t.Errorf("got %#x, want %#x", got, create)
	}
}

func TestDecodeRefusesEveryTruncation(t *testing.T) {
	b := wire(t)
	for n := range b {
		if _, err := Decode(b[:n]); !errors.Is(err, errShort) {
			t.Errorf("%d bytes: got %v", n, err)
		}
	}
}

func TestWords(t *testing.T) {
	for got, want := range map[string]string{
		StatusInsufficient.Error():  "insufficient components (status 0x0600)",
		Status(0x4200).Error():      "an unknown error (status 0x4200)",
		set.MGID.String():           "ff12:401b:8001::ffff:ffff",
		set.PortGID.GUID().String(): "0x0002c90300a1b2c3",
		MTU(5).String():             "4096 bytes",
		MTU(9).String():             "MTU code 9",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(wire(f))
	f.Add(wire(f)[:dataOffset])
	f.Add(append([]byte{1, 3, 2, 0x81, 0, 2}, bytes.Repeat([]byte{0x7f}, 300)...))
	f.Fuzz(func(t *testing.T, b []byte) {
		m, err := Decode(b)
		if err != nil {
			return
		}
		mad := m.Encode()
		if again, err := Decode(mad[:]); err != nil || again != m {
			t.Errorf("%+v reads back as %+v, %v", m, again, err)
		}
		record := m.Data.Member()
		if again := record.Encode(); !bytes.Equal(again[:memberSize], m.Data[:memberSize]) {
			t.Errorf("the record % x is written back as % x", m.Data[:memberSize], again[:memberSize])
		}
		if to, ok := m.Data.redirect(Address{}); ok && (to.LID == 0 || to.LID >= 0xc000 || to.QP == 0) {
			t.Errorf("would follow a redirect to %+v", to)
		}
	})
}
