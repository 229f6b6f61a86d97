package watch

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"ipoib-agent/internal/base/stored"
	"ipoib-agent/internal/fabric/judge/changes"
	"ipoib-agent/internal/fabric/subnet"
)

const (
	snapshotFile = "fabric.json" // as `fabric --save` writes it
	pastFile     = "watch.json"

	// A snapshot has megabytes, so that of a fabric at rest is not written at each audit.
	refreshAfter = time.Hour
)

var pastFormat = stored.Format{
	Header:   stored.Header{Format: "ipoib-agent watch", Version: 1},
	What:     "a watcher's record of losses and changes",
	LimitMiB: 64,
	Lists:    map[string]int{"gone": 400_000, "changes": 200_000},
	MaxItems: 4_000_000,
}

// A past holds the losses and changes that are kept over a restart.
type past struct {
	stored.Header
	Losses  []changes.Loss   `json:"gone"`
	Changes []changes.Change `json:"changes"`
}

// A store keeps a duty over a restart. The watch goes on without it, so its failures are only logged.
type store struct {
	dir, version string
	log          *slog.Logger

	snapshot *subnet.Snapshot // the best one to go on from
	written  time.Time        // when the one in the file was taken; zero if a save is owed
	failing  bool
}

func (s *store) load() past {
	s.snapshot = read(s, snapshotFile, subnet.Load)
	return *cmp.Or(read(s, pastFile, loadPast), new(past))
}

func loadPast(path string, r io.Reader) (*past, error) {
	p := new(past)
	return p, pastFormat.Read(path, r, p)
}

// read returns nil for a file that it cannot use. It moves that aside, since the next save would replace it.
func read[T any](s *store, name string, decode func(path string, r io.Reader) (*T, error)) (content *T) {
	if s.dir == "" {
		return nil
	}
	path := filepath.Join(s.dir, name)
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err == nil {
		defer f.Close()
		content, err = decode(path, f)
	}
	if err != nil {
		s.log.Warn("the watch of the fabric starts without one of its files", "error", errors.Join(err, os.Rename(path, path+".unread")), "kept_as", path+".unread")
		return nil
	}
	return content
}

// offer takes a snapshot, unless it shows less than the last, and reports whether it is time to save.
func (s *store) offer(snapshot *subnet.Snapshot, changed bool) bool {
	if snapshot.Supersedes(s.snapshot) {
		s.snapshot = snapshot
	}
	return changed || s.snapshot.Taken.Sub(s.written).Abs() >= refreshAfter
}

func (s *store) save(p past) {
	if s.dir == "" || s.snapshot == nil {
		return
	}
	err := s.write(p)
	if s.written = s.snapshot.Taken; err != nil {
		s.written = time.Time{}
	}
	if err != nil && !s.failing {
		s.log.Warn("cannot save the fabric's snapshot, so what changes while this daemon is stopped may go unnoticed", "error", err)
	}
	s.failing = err != nil
}

// write puts the snapshot last. After a crash between the two, a change is told twice, but not lost.
func (s *store) write(p past) error {
	p.Header = pastFormat.Header
	content, err := json.Marshal(p)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(s.dir, 0o755); err != nil {
		return err
	}
	if err := pastFormat.Write(filepath.Join(s.dir, pastFile), content, stored.OnlyOwner); err != nil {
		return err
	}
	return s.snapshot.Save(filepath.Join(s.dir, snapshotFile), s.version)
}
