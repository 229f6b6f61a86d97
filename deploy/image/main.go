// Command image writes the agent's container image as an OCI archive, from
// binaries that are already built. The same input gives the same bytes.
//
// It is a module of its own, so that the agent does not depend on its libraries.
package main

import (
	"archive/tar"
	"bytes"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

type release struct {
	version string
	created time.Time
	// trees is a folder with one subfolder for each architecture, which holds the files of that architecture's image.
	trees string
}

func main() {
	version := flag.String("version", "", "the agent's version")
	created := flag.Int64("time", 0, "the time of the image and its files, in seconds since 1970")
	trees := flag.String("trees", "", "a folder with each architecture's files, such as amd64/usr/bin/ipoib-agent")
	out := flag.String("out", "", "the archive to write")
	flag.Parse()
	r := release{version: *version, created: time.Unix(*created, 0).UTC(), trees: *trees}
	if err := r.write(*out); err != nil {
		log.Fatal(err)
	}
}

func (r release) write(path string) error {
	index, err := r.index()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "image")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	store, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	// A version may contain + and ~, but the tag of an image may not.
	tag := strings.NewReplacer("+", "_", "~", "-").Replace(r.version)
	err = store.AppendIndex(index, layout.WithAnnotations(map[string]string{
		"org.opencontainers.image.ref.name": tag,
		"io.containerd.image.name":          "localhost/ipoib-agent:" + tag,
	}))
	if err != nil {
		return err
	}
	archive, err := r.pack(dir)
	if err != nil {
		return err
	}
	return os.WriteFile(path, archive, 0o666)
}

func (r release) index() (v1.ImageIndex, error) {
	trees, err := os.ReadDir(r.trees)
	if err != nil {
		return nil, err
	}
	var index v1.ImageIndex = empty.Index
	for _, tree := range trees {
		image, err := r.image(tree.Name())
		if err != nil {
			return nil, fmt.Errorf("the image for %s: %w", tree.Name(), err)
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add:        image,
			Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: tree.Name()}},
		})
	}
	return index, nil
}

func (r release) image(arch string) (v1.Image, error) {
	files, err := r.pack(filepath.Join(r.trees, arch))
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS: "linux", Architecture: arch, Created: v1.Time{Time: r.created}, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint:   []string{"ipoib-agent"},
			Cmd:          []string{"run"},
			Env:          []string{"PATH=/usr/bin", "GOMAXPROCS=1", "GOGC=50"}, // as in the systemd unit
			ExposedPorts: map[string]struct{}{"19315/tcp": {}},
			Labels: map[string]string{
				"org.opencontainers.image.title":    "ipoib-agent",
				"org.opencontainers.image.version":  r.version,
				"org.opencontainers.image.licenses": "Apache-2.0",
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.Append(base, mutate.Addendum{Layer: layer, History: v1.History{Created: v1.Time{Time: r.created}}})
}

// pack returns a folder as a tar archive. The files' owners, times and modes are set to fixed values, so that the
// archive does not depend on who builds it, when, or with which umask.
func (r release) pack(dir string) ([]byte, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	tree := os.DirFS(dir)
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if entry.IsDir() {
			return w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: 0o755, ModTime: r.created})
		}
		content, err := fs.ReadFile(tree, name)
		if err != nil {
			return err
		}
		header := &tar.Header{Name: name, Mode: 0o644, Size: int64(len(content)), ModTime: r.created}
		if strings.HasPrefix(name, "usr/bin/") {
			header.Mode = 0o755
		}
		if err := w.WriteHeader(header); err != nil {
			return err
		}
		_, err = w.Write(content)
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	return archive.Bytes(), nil
}
