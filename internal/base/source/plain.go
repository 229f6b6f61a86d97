package source

import (
	"errors"
	"os"
)

// RefuseSpecialFile returns an error if path is a pipe, a device or anything else but a regular file. Use it for a file
// that a daemon reads more than once: a pipe may block the daemon for ever, and a pipe that was read already seems to
// be empty. The null device is accepted. So is a missing file, since opening it gives a better error.
func RefuseSpecialFile(path string) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() && path != os.DevNull {
		return &os.PathError{Op: "read", Path: path, Err: errors.New("not a plain file")}
	}
	return nil
}
