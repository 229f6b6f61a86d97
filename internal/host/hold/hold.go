// Package hold takes network interfaces down, and records them in a file. It brings up only interfaces that are in that
// record, even if another process wrote it. The file is under /run, so that a reboot clears it.
package hold

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"ipoib-agent/sa"
)

// Links reads and sets whether a network interface is administratively up. Its methods return fs.ErrNotExist for an
// interface that no longer exists.
type Links interface {
	IsUp(index int, guid sa.GUID) (bool, error)
	SetUp(index int, guid sa.GUID, up bool) error
}

// A Link is an interface that is held down.
type Link struct {
	Index  int     `json:"ifindex"`
	GUID   sa.GUID `json:"guid,string"`
	Name   string  `json:"name"` // the name that it had when it was taken down
	Device string  `json:"device"`
}

// Is reports whether l is the interface with the given kernel index and port GUID.
func (l Link) Is(index int, guid sa.GUID) bool { return l.Index == index && l.GUID == guid }

// A Keeper takes a host's interfaces down and up, and keeps a file that lists those that it holds down. Several Keepers
// may share that file, even from several processes.
type Keeper struct {
	dir   string
	links Links
}

// New returns a Keeper that controls interfaces through links, and keeps its files in run/ipoib-agent under root.
func New(root string, links Links) *Keeper {
	return &Keeper{filepath.Join(root, "run/ipoib-agent"), links}
}

// During calls observe, which reads the interfaces, under a lock that keeps any Keeper from taking an interface down or
// bringing one up. It returns the interfaces that are held down at that moment, so that the list agrees with what
// observe saw. If the lock cannot be taken, it does the same without the lock.
func (k *Keeper) During(observe func()) ([]Link, error) {
	// The lock file does not exist before the first hold, and only root may open it. In either case, go on unlocked.
	if unlock, err := k.lock(0, unix.LOCK_SH); err == nil {
		defer unlock()
	}
	observe()
	return k.load()
}

// Hold takes an interface down, and reports whether it did. An interface that is already down is assumed to have been
// taken down by the administrator. It is not recorded, so that Release never brings it up.
func (k *Keeper) Hold(l Link) (done bool, err error) {
	unlock, err := k.lock(unix.O_CREAT, unix.LOCK_EX)
	if err != nil {
		return false, err
	}
	defer unlock()
	held, err := k.load()
	if err != nil {
		return false, err
	}
	if up, err := k.links.IsUp(l.Index, l.GUID); !up {
		return false, err
	}
	held = slices.DeleteFunc(held, func(old Link) bool { return old.Is(l.Index, l.GUID) })
	// Write the record first, so that a crash cannot leave the interface down with no record of it.
	if err := k.save(append(held, l)); err != nil {
		return false, err
	}
	if err := k.links.SetUp(l.Index, l.GUID, false); err != nil {
		if up, _ := k.links.IsUp(l.Index, l.GUID); up {
			err = errors.Join(err, k.save(held))
		}
		return false, err
	}
	return true, nil
}

// Release brings up each interface that Hold has taken down and for which match is true. It returns those interfaces.
func (k *Keeper) Release(match func(Link) bool) ([]Link, error) {
	return k.drop(match, func(l Link) (bool, error) {
		err := k.links.SetUp(l.Index, l.GUID, true)
		return err == nil, err
	})
}

// ForgetRaised removes from the record each held interface for which match is true and that another program has
// brought up. It returns those interfaces.
func (k *Keeper) ForgetRaised(match func(Link) bool) ([]Link, error) {
	return k.drop(match, func(l Link) (bool, error) { return k.links.IsUp(l.Index, l.GUID) })
}

// drop calls ends for each recorded interface for which match is true. If ends returns true, the interface is removed
// from the record, and is returned. A matching interface that no longer exists is removed too.
func (k *Keeper) drop(match func(Link) bool, ends func(Link) (bool, error)) (ended []Link, err error) {
	if held, err := k.load(); !slices.ContainsFunc(held, match) {
		return nil, err
	}
	unlock, err := k.lock(unix.O_CREAT, unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer unlock()
	held, err := k.load()
	if err != nil {
		return nil, err
	}
	before := len(held)
	held = slices.DeleteFunc(held, func(l Link) bool {
		if !match(l) {
			return false
		}
		done, failure := ends(l)
		if done {
			ended = append(ended, l)
		}
		if errors.Is(failure, fs.ErrNotExist) {
			return true
		}
		err = errors.Join(err, failure)
		return done
	})
	if len(held) < before {
		err = errors.Join(err, k.save(held))
	}
	return ended, err
}
