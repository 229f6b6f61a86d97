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

var format = stored.Format{
	Header:   stored.Header{Version: 1},
	What:     "a record of held interfaces",
	LimitMiB: 16,
	MaxItems: 1_000_000,
}

type record struct {
	stored.Header
	Held []Link `json:"held"`
}

func (k *Keeper) path() string { return filepath.Join(k.dir, "held.json") }

// load reads the file of holds. It fails if the file is damaged or comes from a newer release, so that the caller
// does not overwrite holds that it could not read.
func (k *Keeper) load() ([]Link, error) {
	var r record
	err := format.Load(k.path(), &r)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case errors.Is(err, stored.ErrDamaged):
		return nil, fmt.Errorf("%w; raise any held interface by hand and remove the file", err)
	case errors.Is(err, stored.ErrNewer):
		return nil, fmt.Errorf("%w: run `release` with the ipoib-agent that wrote it", err)
	}
	return r.Held, err
}

// save atomically replaces the file that lists the interfaces that are held down, or removes it if held is empty. Every
// user may read the file, since `check` needs it.
func (k *Keeper) save(held []Link) error {
	if len(held) == 0 {
		return os.Remove(k.path())
	}
	b, err := json.Marshal(record{format.Header, held})
	if err != nil {
		return err
	}
	return format.Write(k.path(), b, stored.Everyone)
}

// lock takes the flock that guards the list of held interfaces. Only its owner can open the lock file, so that no other
// user can stall the agent by keeping it locked.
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
