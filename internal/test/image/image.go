// Package image unpacks a container image for tests. It reads the image with skopeo, so that an independent tool checks
// the format.
package image

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	"ipoib-agent/internal/test/debian"
	"ipoib-agent/internal/test/lab"
)

// A Config says how to start an image.
type Config struct{ Entrypoint, Env []string }

type blob struct{ Digest string }

// Pull unpacks one architecture of an OCI archive, and returns the folder of its files.
func Pull(tb testing.TB, archive, arch string) (root string, config Config) {
	tb.Helper()
	blobs, root := tb.TempDir(), tb.TempDir()
	// The image is not signed, so no signature policy applies. Digests are still checked.
	lab.Output(tb, debian.Unpack(tb, "skopeo").Command("skopeo", "--insecure-policy", "--override-arch", arch,
		"copy", "oci-archive:"+archive, "dir:"+blobs))
	path := func(b blob) string { return blobs + "/" + strings.TrimPrefix(b.Digest, "sha256:") }

	var manifest struct {
		Config blob
		Layers []blob
	}
	readJSON(tb, blobs+"/manifest.json", &manifest)
	for _, layer := range manifest.Layers {
		lab.Output(tb, exec.Command("tar", "-xzpf", path(layer), "-C", root))
	}
	var file struct{ Config Config }
	readJSON(tb, path(manifest.Config), &file)
	return root, file.Config
}

func readJSON(tb testing.TB, path string, value any) {
	tb.Helper()
	if err := json.Unmarshal([]byte(lab.ReadFile(tb, path)), value); err != nil {
		tb.Fatalf("%s: %v", path, err)
	}
}
