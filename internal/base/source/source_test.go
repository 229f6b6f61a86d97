package source

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func readAll(r io.Reader) (lines []string, err error) {
	err = NewScanner("f", r).Each(func(line string) error {
		lines = append(lines, line)
		if line == "bad" {
			return errors.New("no good")
		}
		return nil
	})
	return lines, err
}

func TestLinesKeepCarriageReturns(t *testing.T) {
	got, err := readAll(strings.NewReader("a\r\n\nb"))
	if want := []string{"a\r", "", "b"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestErrors(t *testing.T) {
	mib := strings.Repeat(strings.Repeat("x", 1023)+"\n", 1024)
	for want, r := range map[string]io.Reader{
		"f:2: no good": strings.NewReader("a\nbad\nc\n"),
		"f:2: the line is longer than the limit of 4 MiB": strings.NewReader("\n" + strings.Repeat("x", maxLine)),
		"f: larger than the limit of 1 MiB":               Limit(strings.NewReader(mib+"x"), 1),
		"f: gone":                                         io.MultiReader(strings.NewReader("bad"), iotest.ErrReader(errors.New("gone"))),
	} {
		if _, err := readAll(r); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if _, err := readAll(Limit(strings.NewReader(mib), 1)); err != nil {
		t.Errorf("input of exactly the limit: %v", err)
	}
}

func TestLargeFileIsRefusedUnread(t *testing.T) {
	f, err := os.Create(filepath.Join(t.TempDir(), "sparse"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if err := f.Truncate(1<<20 + 1); err != nil {
		t.Fatal(err)
	}
	if n, err := io.Copy(io.Discard, Limit(f, 1)); n != 0 || err == nil {
		t.Errorf("read %d bytes, then got %v", n, err)
	}
}

func TestWarningsAreBounded(t *testing.T) {
	s := NewScanner("f", strings.NewReader(""))
	for line := range 10 * maxWarnings {
		s.Warnf(line+1, "odd")
	}
	if got := s.Warnings(); len(got) != maxWarnings+1 || got[maxWarnings].Error() != "f: further warnings are left out" {
		t.Errorf("got %d warnings, ending in %v", len(got), got[len(got)-1])
	}
}
