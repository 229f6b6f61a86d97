package memory

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

var (
	now = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	key = Key{GUID: 0xfedcba9876543210, PKey: 0x8001}

	remembered = mcast.Memory{
		Group: sa.Member{Rate: 16, MTU: 3, QKey: 0x1234, SL: 1, TClass: 8, Life: 18, FlowLabel: 5, HopLimit: 2},
		SMLID: 7, UsableRate: 7,
	}
)

func load(t *testing.T, content string) (*Store, error) {
	dir := t.TempDir()
	lab.WriteFile(t, filepath.Join(dir, fileName), content)
	s := New(dir)
	return s, s.Load()
}

// The fixture is a promise: every later release must read it alike.
func TestFormat1(t *testing.T) {
	fixture := lab.ReadFile(t, "testdata/format1.json")
	for name, content := range map[string]string{"as written": fixture, "with CRLF": strings.ReplaceAll(fixture, "\n", "\r\n")} {
		s, err := load(t, content)
		if diff := cmp.Diff(remembered, s.Recall(key, now)); diff != "" || err != nil {
			t.Errorf("%s: %v %s", name, err, diff)
		}
	}

	defer syscall.Umask(syscall.Umask(0o077))
	s := New(t.TempDir())
	s.Keep(key, remembered, now)
	s.Keep(Key{1, 1}, remembered, now.Add(-lifetime-time.Second))
	if err := s.Save(now); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(s.dir, fileName)
	settings := regexp.MustCompile(`,\s*"settings": \{[^}]*\}`) // no longer kept
	if diff := cmp.Diff(settings.ReplaceAllString(fixture, ""), lab.ReadFile(t, path)); diff != "" {
		t.Error(diff)
	}
	if info, _ := os.Stat(path); info.Mode() != 0o644 {
		t.Errorf("check cannot read a file of mode %v", info.Mode())
	}
}

func TestNothingIsTakenFromABadFile(t *testing.T) {
	fixture := lab.ReadFile(t, "testdata/format1.json")
	for content, want := range map[string]string{
		"":                       "is damaged",
		"{}":                     "names no format",
		fixture[:len(fixture)/2]: "is damaged",
		strings.Replace(fixture, `"sl": 1`, `"sl": 16`, 1):          "values that no group can have",
		strings.Replace(fixture, `"rate": 16`, `"rate": "EDR"`, 1):  "is damaged",
		strings.Replace(fixture, `"version": 1`, `"version": 2`, 1): "format 2, from a newer ipoib-agent",
	} {
		if s, err := load(t, content); err == nil || !strings.Contains(err.Error(), want) || len(s.ports) > 0 {
			t.Errorf("%.40q: got %v, with %d entries", content, err, len(s.ports))
		}
	}
}

func TestQuietGroupIsWrittenOnceAnHour(t *testing.T) {
	s, writes := New(""), 0
	for at := now; at.Sub(now) < 24*time.Hour; at = at.Add(30 * time.Second) {
		s.Keep(key, remembered, at)
		select {
		case <-s.Unsaved():
			writes++
		default:
		}
	}
	if writes != 24 {
		t.Errorf("%d writes in a day", writes)
	}
}

func TestFileThatCouldNotBeReadAtFirstLosesNothing(t *testing.T) {
	s := New(t.TempDir())
	path, other := filepath.Join(s.dir, fileName), Key{1, 1}
	if err := os.Mkdir(path, 0o755); err != nil || s.Load() == nil {
		t.Fatalf("want a read error; %v", err)
	}
	s.Keep(other, remembered, now)
	if s.Save(now) == nil {
		t.Error("the save claims to have worked")
	}
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	lab.WriteFile(t, path, lab.ReadFile(t, "testdata/format1.json"))
	again := New(s.dir)
	if err := errors.Join(s.Save(now), again.Load()); err != nil || again.Recall(key, now) != remembered || again.Recall(other, now) != remembered {
		t.Errorf("%v; the file is:\n%s", err, lab.ReadFile(t, path))
	}
}
