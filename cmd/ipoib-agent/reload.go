package main

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/source"
)

const (
	lookInterval = time.Second
	// settledAfter is how many reads in a row must find the same new content in a watched file before it is loaded.
	// That keeps a half-written file from being loaded.
	settledAfter = 3
	// maxWatchedSize is how many bytes of a watched file are read. It is above the size limits of the
	// configuration, the expect file and the node name map, so every change of a valid file is noticed.
	maxWatchedSize = 33 << 20
)

var errBeingWritten = errors.New("a program has the file open for writing")

// A configWatcher notices new content in a file of the configuration. It reads the
// file by its name each time, so it also sees a rename or a changed link, which
// is how Kubernetes updates a ConfigMap.
type configWatcher struct {
	path string
	log  *slog.Logger

	handled []byte // the content that was last loaded or refused
	pending []byte // new content that the last reads have found, but that is not loaded yet
	looks   int
	// trouble is the read error that was logged last. It keeps the same error from being logged at every look.
	trouble string
}

// markHandled records the file's present content as seen. It is called before the daemon loads the file at its
// start or on SIGHUP, so that --watch-config does not load the same content again.
func (w *configWatcher) markHandled() {
	w.handled, _ = readConfig(w.path, false)
}

// look reads the file once. It returns the content, and true, if that is new and has been the same in settledAfter
// reads in a row.
func (w *configWatcher) look() (content []byte, changed bool) {
	content, err := readConfig(w.path, w.looks >= settledAfter-1)
	if err != nil {
		if err.Error() != w.trouble {
			w.log.Warn("cannot use the configuration file now, so the old configuration stays in force", "error", err)
		}
		w.trouble, w.looks = err.Error(), 0
		return nil, false
	}
	if bytes.Equal(content, w.handled) {
		w.trouble, w.looks = "", 0
		return nil, false
	}
	if !bytes.Equal(content, w.pending) {
		w.pending, w.looks = content, 0
	}
	w.looks++
	if w.looks < settledAfter {
		return nil, false
	}
	w.handled, w.trouble, w.looks = content, "", 0
	return content, true
}

// reload reads the configuration again for a running daemon. Unlike load, it refuses a special file such as a pipe,
// which could block the daemon.
func (f configFile) reload() (*config.Config, error) {
	if err := source.RefuseSpecialFile(f.path()); err != nil {
		return nil, err
	}
	return f.load()
}

func readConfig(path string, refuseWriters bool) ([]byte, error) {
	if err := source.RefuseSpecialFile(path); err != nil {
		return nil, err
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if refuseWriters && hasWriter(f) {
		return nil, &os.PathError{Op: "read", Path: path, Err: errBeingWritten}
	}
	return io.ReadAll(io.LimitReader(f, maxWatchedSize))
}

// hasWriter reports whether some process has the file open for writing. It finds out by asking for a read lease, which
// the kernel refuses with EAGAIN in that case. If the lease is granted, new writers wait until f is closed. The result
// is false if this process may not take a lease on the file, and on NFS, which also returns EAGAIN for other reasons.
func hasWriter(f *os.File) bool {
	var fs unix.Statfs_t
	_, err := unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	return errors.Is(err, unix.EAGAIN) && unix.Fstatfs(int(f.Fd()), &fs) == nil && fs.Type != unix.NFS_SUPER_MAGIC
}
