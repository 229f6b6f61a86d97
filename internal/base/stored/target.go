package stored

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"ipoib-agent/internal/base/source"
)

// A target is where a file is to be written.
type target struct {
	path string // the path with its symbolic links resolved; left as given if isStream is true
	// old describes the file that is at the path now. It is nil if there is no such file.
	old fs.FileInfo
	// isStream is true for a target that is appended to and never replaced, such as a pipe or a terminal.
	isStream bool
}

// CheckTarget returns an error if Write would refuse a path, for example because a file of another format is there. A
// command calls it before its slow work, so that the user learns of a bad path at once.
func (f *Format) CheckTarget(path string) error {
	_, err := f.findTarget(path)
	return err
}

// WouldReplace reports whether a file that is not empty exists at path, and is not a stream that Write appends to. It
// does not check whether Write would agree to replace that file.
func WouldReplace(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !isStream(path, info) && info.Size() > 0
}

func (f *Format) findTarget(path string) (target, error) {
	if path == "-" {
		return target{}, errors.New("this needs the name of a file; for standard output, give /dev/stdout")
	}
	// Stat follows a link only if the kernel allows it, which it does not for another user's link in /tmp.
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return newTarget(path)
	case err != nil:
		return target{}, cannotWrite(path, err)
	case isStream(path, info):
		return target{path: path, old: info, isStream: true}, nil
	case !info.Mode().IsRegular():
		return target{}, fmt.Errorf("cannot write %s: it is a folder, a disk or a socket; name a file", path)
	case info.Mode().Perm()&0o200 == 0:
		return target{}, fmt.Errorf("%s is read-only, so it stays as it is; choose another name", path)
	}
	if err := f.checkReplaceable(path); err != nil {
		return target{}, err
	}
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return target{}, cannotWrite(path, err)
	}
	return target{path: resolved, old: info}, checkFolder(path, filepath.Dir(resolved))
}

// newTarget is findTarget for a path at which there is no file.
func newTarget(path string) (target, error) {
	if _, err := os.Lstat(path); err == nil {
		return target{}, fmt.Errorf("cannot write %s: it is a link that leads nowhere", path)
	}
	folder, name := filepath.Split(path)
	folder, err := filepath.EvalSymlinks(folder + ".")
	if err != nil {
		return target{}, cannotWrite(path, err)
	}
	return target{path: filepath.Join(folder, name)}, checkFolder(path, folder)
}

func checkFolder(path, folder string) error {
	if err := unix.Faccessat(unix.AT_FDCWD, folder, unix.W_OK, unix.AT_EACCESS); err != nil {
		return cannotWrite(path, err)
	}
	return nil
}

// cannotWrite returns the error for a failed write. The error names the path that the user gave, and not the
// temporary file or the folder at which the write really failed.
func cannotWrite(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("cannot write %s: %w", path, err)
}

// isStream reports whether a target must be appended to and not replaced. That is so for a pipe, a terminal or another
// character device, for a path under /dev/fd or /proc/self/fd, and for the file to which this program's standard output
// or error goes.
func isStream(path string, info fs.FileInfo) bool {
	isDescriptor := strings.HasPrefix(path, "/dev/fd/") || strings.HasPrefix(path, "/proc/self/fd/")
	return isDescriptor || ownOutput(info) != nil || info.Mode()&(fs.ModeNamedPipe|fs.ModeCharDevice) != 0
}

// ownOutput returns os.Stdout or os.Stderr if that stream is the file that info describes. Otherwise it returns nil.
func ownOutput(info fs.FileInfo) *os.File {
	for _, output := range []*os.File{os.Stdout, os.Stderr} {
		if own, err := output.Stat(); err == nil && os.SameFile(own, info) {
			return output
		}
	}
	return nil
}

// checkReplaceable returns an error unless a file is empty, or is of this format and not of a newer version.
func (f *Format) checkReplaceable(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("cannot tell what is in the file that would be replaced: %w", err)
	}
	defer file.Close()
	got, err := scanHeader(source.Text(file, f.LimitMiB))
	switch {
	case errors.Is(err, errEmpty):
		return nil
	case err != nil || got.Format != f.Format || got.Version < 1:
		return damagef("%s exists and is not %s, so it stays as it is; choose another name, or remove it", path, f.What)
	case got.Version > f.Version:
		return fmt.Errorf("%w, so it stays as it is", f.newer(path, got.Version))
	}
	return nil
}

var errEmpty = errors.New("the file is empty")

// scanHeader returns the Header of a file that holds one JSON object, even if the object is cut short. It reads the
// whole file, so that a log that only begins with such an object is not taken for a stored file.
func scanHeader(r io.Reader) (Header, error) {
	var h Header
	decoder := json.NewDecoder(r)
	first, err := decoder.Token()
	if errors.Is(err, io.EOF) {
		return h, errEmpty
	}
	if first != json.Delim('{') {
		return h, errors.New("the file is no JSON object")
	}
	for err == nil && decoder.More() {
		err = scanField(decoder, &h)
	}
	if err == nil {
		_, err = decoder.Token() // the closing brace
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		// A file that is cut short is no error here. The caller may replace it if the part that was read has the right
		// header.
		return h, nil
	}
	if err != nil {
		return h, err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return h, errors.New("something follows the object")
	}
	return h, nil
}

func scanField(decoder *json.Decoder, h *Header) error {
	key, err := decoder.Token()
	switch {
	case err != nil:
		return err
	case key == "format":
		return decoder.Decode(&h.Format)
	case key == "version":
		return decoder.Decode(&h.Version)
	}
	return decoder.Decode(new(skipped))
}

// skipped stands for any JSON value, and keeps nothing of it.
type skipped struct{}

func (*skipped) UnmarshalJSON([]byte) error { return nil }
