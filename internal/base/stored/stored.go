// Package stored reads and writes the JSON files that later releases of the program must still be able to read. Reading
// keeps to limits on size and on the number of items, whatever a file holds. Writing never overwrites a file of another
// kind.
package stored

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"ipoib-agent/internal/base/secret"
	"ipoib-agent/internal/base/source"
)

// Read's errors wrap one of these if the content of the file is at fault.
var (
	ErrDamaged = errors.New("damaged")
	ErrNewer   = errors.New("from a newer ipoib-agent")
)

// A Header begins every stored file. Embed it in the type of the file's content.
type Header struct {
	// Format names the kind of file, such as "ipoib-agent fabric". It is empty in two kinds of file that are older than
	// this field.
	Format  string `json:"format,omitempty"`
	Version int    `json:"version"`
}

func (h *Header) header() *Header { return h }

// Content is a pointer to a struct that embeds a Header.
type Content interface{ header() *Header }

// A Format is one kind of stored file.
type Format struct {
	// Header is the header of the files that this release writes. Files of older versions can be read too.
	Header
	What string // for messages, such as "a file from `ipoib-agent fabric --save`"

	// A JSON item as short as "{}" takes much memory once it is decoded, so a file is limited in the number of its
	// items as well as in its size, LimitMiB. Lists gives, for the name of a JSON list, the most items that all
	// lists of that name may have together. The items of those lists must hold no maps. MaxItems is the limit for
	// the items of all other lists and the keys of all other objects.
	LimitMiB int64
	Lists    map[string]int
	MaxItems int
}

// Load is Read for the file at a path.
func (f *Format) Load(path string, content Content) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return f.Read(path, file, content)
}

// Read decodes a file into content. The argument name is the file's name in error messages.
func (f *Format) Read(name string, r io.Reader, content Content) error {
	b, err := io.ReadAll(source.Text(r, f.LimitMiB))
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	tooMany := f.checkCounts(b)
	if tooMany == nil {
		err = json.Unmarshal(b, content)
	} else {
		err = json.Unmarshal(b, content.header())
	}

	// The header of a newer format can be decoded even if the rest cannot.
	got := content.header()
	syntax, badSyntax := errors.AsType[*json.SyntaxError](err)
	switch {
	case badSyntax && syntax.Offset == int64(len(b)):
		return damagef("%s is cut short after %d bytes, so it is damaged", name, len(b))
	case badSyntax && syntax.Offset > 1:
		return damagef("%s is damaged at byte %d: %w", name, syntax.Offset, err)
	case got.Format != f.Format:
		return damagef("%s is not %s", name, f.What)
	case got.Version < 1:
		return damagef("%s is damaged: it names no format version", name)
	case got.Version > f.Version:
		return f.newer(name, got.Version)
	case tooMany != nil:
		return damagef("%s has %w", name, tooMany)
	case err != nil:
		return Damaged(name, secret.HideIn(err))
	}
	return nil
}

func (f *Format) newer(name string, version int) error {
	return fmt.Errorf("%s has format %d, %w; this one reads format %d", name, version, ErrNewer, f.Version)
}

// Damaged returns the error for a file that can be decoded, but makes no sense.
func Damaged(name string, cause error) error { return damagef("%s is damaged: %w", name, cause) }

// damage wraps an error so that errors.Is matches it with ErrDamaged, without changing its message.
type damage struct{ error }

func damagef(format string, args ...any) error { return damage{fmt.Errorf(format, args...)} }

func (damage) Is(target error) bool { return target == ErrDamaged }
