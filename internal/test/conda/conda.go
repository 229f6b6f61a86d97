// Package conda gives tests the programs that Debian lacks, from conda-forge.
package conda

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"ipoib-agent/internal/test/debian"
)

// Kubernetes is the version of Kubernetes against which the tests validate the manifests.
const Kubernetes = "1.34.3"

// Program returns the path of a program in a conda-forge package such as "etcd=3.4.16", and fetches the package if it
// is not in the cache. The test is skipped with -short. Without micromamba it is skipped too, except in CI, where it
// fails.
func Program(tb testing.TB, pkg, program string) string {
	tb.Helper()
	if testing.Short() {
		tb.Skip("needs a conda-forge package, and -short is set")
	}
	if _, err := exec.LookPath("micromamba"); err != nil {
		if os.Getenv("CI") != "" {
			tb.Fatalf("CI must be able to fetch %s: %v", pkg, err)
		}
		tb.Skipf("needs micromamba to fetch %s", pkg)
	}
	dir := debian.Cached(tb, "conda-"+strings.ReplaceAll(pkg, "=", "-"), func(dir string) error {
		create := exec.Command("micromamba", "create", "-qy", "-p", dir+"/env",
			"--override-channels", "-c", "conda-forge", pkg)
		if out, err := create.CombinedOutput(); err != nil {
			return fmt.Errorf("%w\n%s", err, out)
		}
		return nil
	})
	return filepath.Join(dir, "env", "bin", program)
}

// Kubectl returns the path of kubectl.
func Kubectl(tb testing.TB) string {
	tb.Helper()
	return Program(tb, "kubernetes-client="+Kubernetes, "kubectl")
}
