package hold

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"ipoib-agent/internal/base/stored"
)

const formatVersion = 1

type record struct {
	Version int    `json:"version"`
	Held    []Link `json:"held"`
}

func (k *Keeper) path() string { return filepath.Join(k.dir, "held.json") }

// load fails on a record that it does not understand, so that none is overwritten.
func (k *Keeper) load() ([]Link, error) {
	b, err := os.ReadFile(k.path())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var r record
	if err := json.Unmarshal(b, &r); err != nil {
		return nil, fmt.Errorf("%s is damaged; raise any held interface by hand and remove the file: %w", k.path(), err)
	}
	if r.Version != formatVersion {
		return nil, fmt.Errorf("%s has format %d, not %d: run `release` with the ipoib-agent that wrote it", k.path(), r.Version, formatVersion)
	}
	return r.Held, nil
}

// save replaces the record in one step. Anyone may read it, as `check` does.
func (k *Keeper) save(held []Link) error {
	if len(held) == 0 {
		return os.Remove(k.path())
	}
	b, err := json.Marshal(record{formatVersion, held})
	if err != nil {
		return err
	}
	return stored.Write(k.path(), append(b, '\n'), 0o644)
}

// lock uses a file that only its owner can open, so that no other user can
// stall the agent by holding it.
func (k *Keeper) lock(create, how int) (unlock func(), err error) {
	if create != 0 {
		if err := os.MkdirAll(k.dir, 0o755); err != nil {
			return nil, err
		}
	}
	f, err := os.OpenFile(filepath.Join(k.dir, "held.lock"), os.O_RDONLY|create, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), how); err != nil {
		f.Close()
		return nil, err
	}
	return func() { f.Close() }, nil
}
