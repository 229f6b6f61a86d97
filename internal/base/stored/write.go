package stored

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Readers says who may read a file that is written.
type Readers int

const (
	// AsUsual gives a new file the permissions that the umask allows. A replaced file keeps its mode, and also its
	// owner and group if the writer is allowed to set them.
	AsUsual Readers = iota
	// OnlyOwner lets only the file's owner read it. It is for data that the SA gives only to a request with its
	// secret key.
	OnlyOwner
	// Everyone lets all users read the file. It is for the daemon's state files, which `ipoib-agent check` must be able
	// to read whichever user runs it.
	Everyone
)

// Write stores JSON text at a path, and adds a line feed. It refuses content that exceeds the format's limits. It
// creates the file, or replaces one that is empty or of the same format and no newer version. It does so in one step:
// after a power cut or on a full disk, the file has the old content or the new. A pipe, a terminal or the program's own
// output is appended to instead.
func (f *Format) Write(path string, content []byte, readers Readers) error {
	content = append(content, '\n')
	if int64(len(content)) > f.LimitMiB<<20 {
		return fmt.Errorf("%s would be larger than the limit of %d MiB", path, f.LimitMiB)
	}
	if err := f.checkCounts(content); err != nil {
		return fmt.Errorf("%s would have %w", path, err)
	}
	to, err := f.findTarget(path)
	if err != nil {
		return err
	}
	if to.isStream {
		err = to.add(content)
	} else {
		err = to.replace(content, readers)
	}
	if err != nil {
		return cannotWrite(path, err)
	}
	return nil
}

func (t target) add(content []byte) error {
	// If the target is this program's standard output or error, write through the descriptor that is already open. A
	// second descriptor would have its own file offset, so the content and the printed report could overwrite each
	// other.
	if output := ownOutput(t.old); output != nil {
		_, err := output.Write(content)
		return err
	}
	stream, err := os.OpenFile(t.path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = stream.Write(content)
	return errors.Join(err, stream.Close())
}

func (t target) replace(content []byte, readers Readers) error {
	folder := filepath.Dir(t.path)
	removeAbandonedDrafts(folder)
	mode := fs.FileMode(0o600)
	if readers == AsUsual && t.old == nil {
		mode = 0o666 // the kernel applies the umask
	}
	draft, err := newDraft(folder, mode)
	if err != nil {
		return err
	}
	defer draft.Close()
	defer os.Remove(draft.Name())

	if err := t.setAccess(draft, readers); err != nil {
		return err
	}
	if _, err := draft.Write(content); err != nil {
		return err
	}
	if err := draft.Sync(); err != nil {
		return err
	}
	return os.Rename(draft.Name(), t.path)
}

func (t target) setAccess(draft *os.File, readers Readers) error {
	if readers == Everyone {
		return draft.Chmod(0o644)
	}
	if readers == OnlyOwner || t.old == nil {
		return nil
	}
	mode := t.old.Mode().Perm()
	old := t.old.Sys().(*syscall.Stat_t)
	if draft.Chown(-1, int(old.Gid)) != nil {
		// The new file could not be given the old file's group, so its own group must not get that group's permissions.
		mode &^= 0o070
	}
	if err := draft.Chmod(mode); err != nil {
		return err
	}
	_ = draft.Chown(int(old.Uid), -1) // only root may give a file away
	return nil
}

// draftPrefix starts the name of a draft: the temporary file that is written first, and then renamed to the target. Its
// writer holds a lock on it, so a draft without a lock was left by a writer that was killed.
const draftPrefix = ".ipoib-agent-draft-"

func newDraft(folder string, mode fs.FileMode) (*os.File, error) {
	for {
		path := filepath.Join(folder, draftPrefix+rand.Text())
		draft, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
		if err != nil {
			return nil, err
		}
		// Lock the temporary file, so that removeAbandonedDrafts in another writer does not delete it. If the file
		// system has no locks, the error is harmless: that function deletes only files that it can lock.
		err = unix.Flock(int(draft.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		_, statErr := os.Lstat(path)
		if !errors.Is(err, unix.EWOULDBLOCK) && !errors.Is(statErr, fs.ErrNotExist) {
			return draft, nil
		}
		// Before the temporary file could be locked, another writer took it for an abandoned one, and has deleted it or
		// is about to. So try again under a new name.
		draft.Close()
	}
}

// removeAbandonedDrafts deletes the temporary files that killed writers have left in a folder, which are those that
// nobody has locked. It ignores errors, because they do not hinder the write.
func removeAbandonedDrafts(folder string) {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), draftPrefix) || !entry.Type().IsRegular() {
			continue
		}
		draft, err := os.OpenFile(filepath.Join(folder, entry.Name()), os.O_RDONLY|unix.O_NONBLOCK, 0)
		if err != nil {
			continue
		}
		if unix.Flock(int(draft.Fd()), unix.LOCK_SH|unix.LOCK_NB) == nil {
			os.Remove(draft.Name())
		}
		draft.Close()
	}
}
