package linux

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"
)

// read reads and parses one file. With an error, it returns the zero value.
func read[T any](h *Host, path string, parse func(string) (T, error)) (none T, _ error) {
	content, err := h.kernel.ReadFile(path)
	if err == nil {
		content = strings.TrimSpace(content)
		parsed, bad := parse(content)
		if bad == nil {
			return parsed, nil
		}
		err = fmt.Errorf("unexpected content %q", content)
	}
	return none, &fs.PathError{Op: "cannot read", Path: path, Err: err}
}

// exists reports whether there is anything at a path, even a link that leads nowhere.
func (h *Host) exists(path string) bool {
	_, err := h.kernel.ReadLink(path)
	// ReadLink fails with EINVAL if the file is there but is not a link.
	return err == nil || errors.Is(err, unix.EINVAL)
}

// A folder reads files from one sysfs folder. It keeps the first error in err, and reads no more files after that.
type folder struct {
	host *Host
	path string
	err  error
}

// value reads and parses a file in the folder f. If that fails, it sets f.err and returns the zero value. If f.err is
// already set, it returns the zero value without reading.
func value[T any](f *folder, name string, parse func(string) (T, error)) (v T) {
	if f.err == nil {
		v, f.err = read(f.host, f.path+"/"+name, parse)
	}
	return v
}

// hintFor returns the remedy for a failed read of sysfs, if the cause is a lack of permission or an incomplete copy
// of sysfs. For any other error it returns "", since the adapter may be at fault.
func (h *Host) hintFor(err error) string {
	switch {
	case errors.Is(err, fs.ErrPermission):
		return "run as a user who may read /sys; a security module or a container may also forbid it"
	case errors.Is(err, fs.ErrNotExist) && !h.live:
		return "the copy of sysfs is not whole: the entries of sys/class are links, " +
			"which need their targets in sys/devices. " +
			"Or run `ipoib-agent check --save FILE` on the host itself, and `ipoib-agent check --load FILE` here"
	default:
		return ""
	}
}

// errorText returns an error's text, or nothing if there is no error.
func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
