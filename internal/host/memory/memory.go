// Package memory keeps the last group that each port saw in each partition, even over a reboot. If that group is
// lost and the agent creates it again, the remembered group supplies the values that the configuration does not
// set.
package memory

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"ipoib-agent/internal/base/stored"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

const (
	// A remembered broadcast group is forgotten when its port has not seen it for this long.
	lifetime = 7 * 24 * time.Hour
	// Even if a group does not change, the time at which it was last seen is saved this often, so that it does not
	// expire.
	refresh = time.Hour
)

// A Key names a port and a partition.
type Key struct {
	GUID sa.GUID
	PKey sa.PKey
}

type entry struct {
	mcast.Memory
	seen time.Time
}

func (e *entry) expired(now time.Time) bool { return now.Sub(e.seen) > lifetime }

// A Store remembers the last group that each port saw in each partition. It is safe for concurrent use. Only Load and
// Save touch the disk.
type Store struct {
	dir     string
	unsaved chan struct{}

	mu      sync.Mutex
	ports   map[sa.GUID]map[sa.PKey]entry
	loadErr error
}

// New returns an empty Store whose file is in dir. With no dir it has no file.
func New(dir string) *Store {
	return &Store{dir: dir, unsaved: make(chan struct{}, 1), ports: make(map[sa.GUID]map[sa.PKey]entry)}
}

// Copy returns a Store that has no file, with those groups of s that have not expired.
func (s *Store) Copy(now time.Time) *Store {
	c := New("")
	for key, e := range s.current(now) {
		c.put(key, e)
	}
	return c
}

// Recall returns the group that is remembered for a port and partition, or the zero Memory if there is none or it has
// expired.
func (s *Store) Recall(key Key, now time.Time) mcast.Memory {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.ports[key.GUID][key.PKey]; !e.expired(now) {
		return e.Memory
	}
	return mcast.Memory{}
}

// Partitions returns the partitions in which a port remembers a group.
func (s *Store) Partitions(port sa.GUID, now time.Time) (keys []sa.PKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for pkey, e := range s.ports[port] {
		if !e.expired(now) {
			keys = append(keys, pkey)
		}
	}
	return keys
}

// Keep remembers m as the broadcast group that a port has just seen in a partition. It does nothing if m holds no
// group, or if the same m was stored less than an hour ago.
func (s *Store) Keep(key Key, m mcast.Memory, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.ports[key.GUID][key.PKey]
	upToDate := e.Memory == m && now.Sub(e.seen).Abs() < refresh
	if !m.Known() || upToDate {
		return
	}
	s.put(key, entry{m, now})
	s.markUnsaved()
}

// Forget removes the group that is remembered for a port and partition.
func (s *Store) Forget(key Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.ports[key.GUID], key.PKey)
	s.markUnsaved()
}

func (s *Store) put(key Key, e entry) {
	if s.ports[key.GUID] == nil {
		s.ports[key.GUID] = make(map[sa.PKey]entry)
	}
	s.ports[key.GUID][key.PKey] = e
}

func (s *Store) markUnsaved() {
	select {
	case s.unsaved <- struct{}{}:
	default:
	}
}

// Unsaved returns a channel that receives when there is something to Save.
func (s *Store) Unsaved() <-chan struct{} { return s.unsaved }

// current returns the entries that have not expired.
func (s *Store) current(now time.Time) map[Key]entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	entries := make(map[Key]entry)
	for guid, groups := range s.ports {
		for pkey, e := range groups {
			if !e.expired(now) {
				entries[Key{guid, pkey}] = e
			}
		}
	}
	return entries
}

// Load adds the groups in the state file to the Store. Where the Store already has a newer entry for a port and
// partition, it keeps that one. After an error the Store still works.
func (s *Store) Load() error {
	if s.dir == "" {
		return nil
	}
	entries, err := readFile(s.dir)
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, e := range entries {
		if e.seen.After(s.ports[key.GUID][key.PKey].seen) {
			s.put(key, e)
		}
	}
	s.loadErr = err
	return err
}

// Save writes the remembered groups to the state file. Only one goroutine may call it at a time. If Load has failed,
// Save first calls Load again, so that the groups in the file are not lost, and renames the file if it is damaged. If
// Load found that a newer release wrote the file, Save writes nothing and returns nil.
func (s *Store) Save(now time.Time) error {
	s.mu.Lock()
	err := s.loadErr
	s.mu.Unlock()
	if errors.Is(err, stored.ErrNewer) || s.dir == "" {
		return nil
	}
	if err != nil {
		err = s.Load()
	}
	if errors.Is(err, stored.ErrDamaged) {
		path := filepath.Join(s.dir, fileName)
		err = cmp.Or(os.Rename(path, path+".damaged"), s.Load())
	}
	if err != nil {
		return err
	}
	return writeFile(s.dir, s.current(now))
}
