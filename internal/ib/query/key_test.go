package query

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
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
