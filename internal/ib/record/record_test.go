package record

import (
	"testing"

	"ipoib-agent/sa"
)

// The bytes are placed by the offsets of the specification. A real OpenSM judges the
// other fields, in the tests of those who read them.
func TestNode(t *testing.T) {
	b := make([]byte, Nodes.Stride)
	copy(b, "\x00\x07\x00\x00\x01\x01\x01\x02"+"\x00\x00\x00\x00\x00\x00\x00\x0a"+"\x00\x00\x00\x00\x00\x00\x00\x0b"+
		"\x00\x00\x00\x00\x00\x00\x00\x0c"+"\x00\x80\x10\x21\x00\x00\x00\x00"+"\x02\x00\x02\xc9"+"n1\x1b mlx5_0 \x00old")
	want := Node{Socket{7, 2}, TypeAdapter, 0xa, 0xb, 0xc, 0x1021, `n1\x1b mlx5_0`}
	if got := Nodes.Decode(b); got != want {
		t.Errorf("got %+v", got)
	}
}

// The simulator's ports have no M_Key, so this puts keys in the records.
func TestNoKeyIsKept(t *testing.T) {
	port := func(key string, protectionLevel byte) Port {
		var d sa.Data
		copy(d[4:], key)
		d[4+34] = protectionLevel<<6 | 2
		return Ports.Decode(d[:Ports.Stride])
	}
	for level := range byte(4) {
		if port("8 secret", level) != port("another!", level) {
			t.Errorf("level %d: the record depends on the M_Key", level)
		}
		if got := port("8 secret", level).Info; got.Protected != (level > 0) || got.LMC != 2 {
			t.Errorf("level %d: got %+v", level, got)
		}
		if port("", level).Info.Protected {
			t.Errorf("level %d: a port without an M_Key is protected", level)
		}
	}
	var manager sa.Data
	copy(manager[12:], "8 secret")
	if got := Managers.Decode(manager[:Managers.Stride]); got != (Manager{}) {
		t.Errorf("the SM_Key gives %+v", got)
	}
}
