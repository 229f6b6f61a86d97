package query

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"ipoib-agent/config"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

func TestReadKey(t *testing.T) {
	const key = 0xabc123
	for _, c := range []struct {
		content string
		mode    os.FileMode
		refusal string
	}{
		{"0x0000000000abc123\n", 0o600, ""},
		{"\ufeff 0XABC123 \r\n\r\n", 0o400, ""},
		{"sa_key 0xabc123", 0o600, ""},
		{"0xabc123", 0o640, "chmod 600"},
		{"0xabc123", 0o602, "chmod 600"},
		{"abc123", 0o600, "must hold only"},
		{"0xabc123\n0xabc124", 0o600, "must hold only"},
		{"0x0", 0o600, "must hold only"},
		{"", 0o600, "must hold only"},
		{strings.Repeat("0xabc123", 1000), 0o600, "not a small plain file"},
	} {
		path := filepath.Join(t.TempDir(), "sa.key")
		if os.WriteFile(path, []byte(c.content), 0o600) != nil || os.Chmod(path, c.mode) != nil {
			t.Fatal("cannot write", path)
		}
		switch got, err := ReadKey(path); {
		case c.refusal == "" && (err != nil || got != key):
			t.Errorf("%q: got %#x, %v", c.content, got, err)
		case c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal) || !strings.Contains(err.Error(), path) || strings.Contains(err.Error(), "abc123")):
			t.Errorf("%.30q: got %v", c.content, err)
		}
	}

	fifo := filepath.Join(t.TempDir(), "fifo")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := ReadKey(fifo); err == nil {
		t.Error("a FIFO gave a key")
	}
}

// The simulator's ports have no M_Key, so this puts keys in the answers.
func TestNoDecoderSeesTheKeysOfATrustedAnswer(t *testing.T) {
	f := memsa.New()
	f.StartSM(1)
	h := f.AddHost()
	h.AddPort(edr)
	from, err := Choose(h, config.Default(), mcast.PortID{}, 0)
	if err != nil {
		t.Fatal(err)
	}
	from.host = keyed{from.host, nil}
	c, err := Dial(from, config.Default())
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	for _, q := range []sa.Query{PortTable, ManagerTable} {
		found, err := Table(t.Context(), c, q, func(b []byte) bool { return strings.Contains(string(b), secret) })
		if err != nil || len(found) == 0 || slices.Contains(found, true) {
			t.Errorf("table %#x: %v, %v", q.Attribute, found, err)
		}
	}
}

const secret = "8 secret"

type keyed struct {
	Host
	sa.Transport
}

func (k keyed) Dial(id mcast.PortID) (_ sa.Transport, err error) {
	k.Transport, err = k.Host.Dial(id)
	return k, err
}

func (k keyed) Receive(mad *sa.MAD) (int, error) {
	n, err := k.Transport.Receive(mad)
	copy(mad[56+map[byte]int{0x12: 4, 0x18: 12}[mad[17]]:], secret)
	return n, err
}
