// Package stored reads and writes the JSON files that outlive a release.
package stored

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"ipoib-agent/internal/base/source"
)

// A Header begins every stored file. Embed it in the file's type.
type Header struct {
	Format  string `json:"format"` // says what the file is, such as "ipoib-agent fabric"
	Version int    `json:"version"`
}

func (h *Header) header() *Header { return h }

// Read decodes a file of the wanted format, of that version or an older one, and
// of at most limitMiB. Its errors call the file name.
func Read(name string, r io.Reader, want Header, limitMiB int64, content interface{ header() *Header }) error {
	b, err := io.ReadAll(source.Text(r, limitMiB))
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	// A newer format may not decode as this one does, but its header does.
	err = json.Unmarshal(b, content)
	syntax, badSyntax := errors.AsType[*json.SyntaxError](err)
	switch got := content.header(); {
	case badSyntax && syntax.Offset == int64(len(b)):
		return fmt.Errorf("%s is cut short, after %d bytes: copy it or save it again", name, len(b))
	case badSyntax && syntax.Offset > 1:
		return fmt.Errorf("%s is damaged at byte %d: %w", name, syntax.Offset, err)
	case got.Format != want.Format || got.Version < 1:
		return fmt.Errorf("%s is not a file from `%s --save`", name, want.Format)
	case got.Version > want.Version:
		return fmt.Errorf("%s has format %d, from a newer ipoib-agent; this one reads format %d", name, got.Version, want.Version)
	case err != nil:
		return fmt.Errorf("%s is damaged: %w", name, err)
	}
	return nil
}

// Write replaces a file in one step, so that a power cut or a full disk leaves the
// old content or the new. What is not a plain file, such as /dev/stdout, is
// written to instead.
func Write(path string, content []byte, mode fs.FileMode) error {
	// Follow a link only if the kernel does: it refuses another user's link in /tmp.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return os.WriteFile(path, content, mode)
	} else if err == nil {
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return err
		}
	}
	draft, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(content)
	if err := errors.Join(err, draft.Chmod(mode), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}
