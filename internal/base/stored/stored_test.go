package stored

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

var format = Format{
	Header: Header{Format: "ipoib-agent test", Version: 2}, What: "a test file",
	LimitMiB: 1, Lists: map[string]int{"ports": 4}, MaxItems: 6,
}

const (
	start    = `{"format": "ipoib-agent test", "version": 2`
	whole    = start + "}"
	previous = `{"ports": [], "version": 1, "format": "ipoib-agent test"}`
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newFile(t *testing.T, content string, mode fs.FileMode) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(content), 0o600))
	must(t, os.Chmod(path, mode))
	return path
}

func contentOf(t *testing.T, path string) string {
	t.Helper()
	b, err := os.ReadFile(path)
	must(t, err)
	return string(b)
}

func TestItemsAreCountedBeforeTheyAreDecoded(t *testing.T) {
	for rest, want := range map[string]string{
		`"ports": [{"a": 1, "b": "],[{,", "c": "\",,,"}, {}, {}, {}]`: "",
		`"ports": [{}, {}, {}, {}, {}]`:                               `limit of 4 "ports"`,
		`"ports": [{"ports": [1, 2]}], "ports": [1, 2]`:               `limit of 4 "ports"`,
		`"PORTS": [{}, {}, {}, {}, {}]`:                               `limit of 4 "ports"`,
		`"p\u006frts": [{}, {}, {}, {}]`:                              "limit of 6 items",
		`"ports": [{"other": [1, 2, 3, 4]}]`:                          "limit of 6 items",
		`"map": {"a": 1, "b": 2, "c": 3, "d": 4}`:                     "limit of 6 items",
	} {
		var content struct {
			Header
			Ports []struct{}
		}
		err := format.Read("f", strings.NewReader(start+", "+rest+"}"), &content)
		switch {
		case want == "" && (err != nil || len(content.Ports) != 4):
			t.Errorf("%s: got %v with %d ports", rest, err, len(content.Ports))
		case want != "" && (err == nil || !strings.Contains(err.Error(), want) || content.Ports != nil):
			t.Errorf("%s: got %v with %d ports, want %q", rest, err, len(content.Ports), want)
		}
	}
}

func TestOnlyAnEmptyFileOrOneOfTheSameFormatIsReplaced(t *testing.T) {
	for _, old := range []string{"", "\n", whole, previous, "\ufeff" + whole + "\r\n", start + `, "ports": [{"a`} {
		path := newFile(t, old, 0o644)
		if err := format.Write(path, []byte(whole), AsUsual); err != nil || contentOf(t, path) != whole+"\n" {
			t.Errorf("%q was not replaced: %v", old, err)
		}
	}
	for _, old := range []string{
		"Default=0x7fff,ipoib : ALL=full;\n", "n[1-9]\n", "0x5ec7e7\n", "{", "{}", "[]", "\x00\x00", `{"version": 1}`,
		`{"format": "ipoib-agent other", "version": 1}`, `{"format": "ipoib-agent test", "version": 3}`,
		whole + "\na line of a log\n", whole + whole, `{"inner": ` + whole + "}",
	} {
		path := newFile(t, old, 0o644)
		for _, err := range []error{format.CheckTarget(path), format.Write(path, []byte(whole), AsUsual)} {
			if err == nil || !strings.Contains(err.Error(), "stays as it is") || contentOf(t, path) != old {
				t.Errorf("%q: got %v, and the file has %q", old, err, contentOf(t, path))
			}
		}
	}
}

func TestWhatCannotBeWrittenIsRefusedBeforehand(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Symlink("nowhere", dir+"/link"))
	for path, want := range map[string]string{
		dir:                      "a folder",
		dir + "/link":            "leads nowhere",
		dir + "/no/file":         "no such file",
		dir + "/no/":             "no such file",
		newFile(t, whole, 0o444): "read-only",
	} {
		if err := format.CheckTarget(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}

func TestModes(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o027))
	for _, c := range []struct {
		readers   Readers
		old, want fs.FileMode // an old mode of 0 is no file
	}{
		{AsUsual, 0, 0o640}, {AsUsual, 0o600, 0o600}, {AsUsual, 0o664, 0o664},
		{OnlyOwner, 0, 0o600}, {OnlyOwner, 0o644, 0o600}, {Everyone, 0, 0o644},
	} {
		path := filepath.Join(t.TempDir(), "new")
		if c.old != 0 {
			path = newFile(t, whole, c.old)
		}
		must(t, format.Write(path, []byte(whole), c.readers))
		info, err := os.Stat(path)
		must(t, err)
		if info.Mode() != c.want {
			t.Errorf("%+v: got %v", c, info.Mode())
		}
	}
}

func TestALinkStaysALink(t *testing.T) {
	path, link := newFile(t, previous, 0o644), filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink(path, link))
	must(t, format.Write(link, []byte(whole), AsUsual))
	if _, err := os.Readlink(link); err != nil || contentOf(t, path) != whole+"\n" {
		t.Errorf("got %v, and the file has %q", err, contentOf(t, path))
	}
}

func TestDraftsOfKilledWritersAreRemoved(t *testing.T) {
	dir := t.TempDir()
	abandoned, err := newDraft(dir, 0o600)
	must(t, err)
	must(t, abandoned.Close())
	inUse, err := newDraft(dir, 0o600)
	must(t, err)
	defer inUse.Close()
	must(t, os.WriteFile(dir+"/.file.1", nil, 0o600))

	must(t, format.Write(dir+"/file", []byte(whole), AsUsual))
	if _, err := os.Stat(abandoned.Name()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the abandoned draft is still there: %v", err)
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 3 {
		t.Errorf("want the file, the draft in use and the user's file, got %v", entries)
	}
}
