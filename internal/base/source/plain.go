package source

import (
	"errors"
	"os"
)

// RefuseSpecialFile is for a file that a daemon reads more than once. A pipe may block
// it for ever, and one that was read already seems to be an empty file. The null device
// passes, and so does a missing file, since opening it gives the better error.
func RefuseSpecialFile(path string) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() && path != os.DevNull {
		return &os.PathError{Op: "read", Path: path, Err: errors.New("not a plain file")}
	}
	return nil
}
