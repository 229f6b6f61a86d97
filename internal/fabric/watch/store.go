package watch

import (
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
	snapshotFile = "fabric.json" // the watcher's snapshot, in the format of `fabric --save`
	memoryFile   = "watch.json"

	// refreshAfter is how often the snapshot is saved while the fabric does not change. A snapshot has megabytes, so
	// it is not written after every audit.
	refreshAfter = time.Hour
)

var memoryFormat = stored.Format{
	Header:   stored.Header{Format: "ipoib-agent watch", Version: 1},
	What:     "a watcher's record of losses and changes",
	LimitMiB: 64,
	Lists:    map[string]int{"gone": 400_000, "changes": 200_000, "pkeys": 8_000_000, "left_out": 1_000},
	MaxItems: 4_000_000,
}

// A memory is the content of watch.json, in which a watcher keeps across restarts what has disappeared from the fabric,
// its recent changes and the hosts that are off. The last snapshot is in a separate file.
type memory struct {
	stored.Header
	Losses []changes.Loss `json:"gone"`
	diary
	Off offHosts `json:"off,omitempty"`
}

// A store loads and saves the files in a watcher's state directory. The watcher can run without those files, so
// failures are only logged.
type store struct {
	dir, version string
	log          *slog.Logger

	// snapshot is the snapshot from which a restarted watcher continues. It has the node descriptions that the
	// fabric gave, and not the names of a node name map.
	snapshot *subnet.Snapshot
	// written is when the snapshot in the file was taken. It is zero if the file still has to be saved.
	written time.Time
	failing bool
}

func (s *store) load() memory {
	s.snapshot = readOrSetAside(s, snapshotFile, subnet.Load)
	if kept := readOrSetAside(s, memoryFile, loadMemory); kept != nil {
		return *kept
	}
	return memory{}
}

func loadMemory(path string, r io.Reader) (*memory, error) {
	kept := new(memory)
	return kept, memoryFormat.Read(path, r, kept)
}

// readOrSetAside reads and decodes one of the store's files, and returns nil if it cannot. It renames an unusable file,
// so that the next save does not overwrite it.
func readOrSetAside[T any](s *store, name string, decode func(path string, r io.Reader) (*T, error)) *T {
	if s.dir == "" {
		return nil
	}
	path := filepath.Join(s.dir, name)
	var content *T
	f, err := os.Open(path)
	if err == nil {
		defer f.Close()
		content, err = decode(path, f)
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return content
	}
	aside := path + ".unread"
	err = errors.Join(err, os.Rename(path, aside))
	s.log.Warn("the watch of the fabric starts without one of its files", "error", err, "kept_as", aside)
	return nil
}

// isStale reports whether the snapshot should be saved even if the fabric has not changed: because it is at least
// refreshAfter newer or older than the one last written, or because this store has not written one yet or its last save
// failed.
func (s *store) isStale() bool {
	return s.snapshot != nil && s.snapshot.Taken.Sub(s.written).Abs() >= refreshAfter
}

func (s *store) save(m memory) {
	if s.dir == "" || s.snapshot == nil {
		return
	}
	err := s.write(m)
	if err == nil {
		s.written = s.snapshot.Taken
		s.failing = false
		return
	}
	if !s.failing {
		s.log.Warn("cannot save the fabric's snapshot, so what changes while this daemon is stopped may go unnoticed",
			"error", err)
	}
	s.written = time.Time{}
	s.failing = true
}

// write saves the record of losses and changes (watch.json) first, and the snapshot last. After a crash between the
// two, the restarted watcher compares with the older snapshot, so a change is reported twice, but is not lost.
func (s *store) write(m memory) error {
	m.Header = memoryFormat.Header
	content, err := json.Marshal(m)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(s.dir, 0o755); err != nil {
		return err
	}
	if err := memoryFormat.Write(filepath.Join(s.dir, memoryFile), content, stored.OnlyOwner); err != nil {
		return err
	}
	return s.snapshot.Save(filepath.Join(s.dir, snapshotFile), s.version)
}
