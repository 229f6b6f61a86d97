package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"ipoib-agent/internal/test/lab"
)

// The promise to Go programs is the names in each release's examples. They are built
// and run here as another module's, which cannot import what is internal.
func TestExamplesOfEachReleaseStillRun(t *testing.T) {
	if testing.Short() {
		t.Skip("builds another module, and -short is set")
	}
	t.Parallel()
	module := t.TempDir()
	withExamples := []release{v020, v030} // the first release had none
	for _, r := range withExamples {
		must(t, os.Mkdir(filepath.Join(module, string(r)), 0o755))
		lab.WriteFile(t, filepath.Join(module, string(r), "example_test.go"), lab.ReadFile(t, r.file("example_test.go")))
	}
	root, err := filepath.Abs(checkout)
	must(t, err)
	goCommand := func(args ...string) string {
		t.Helper()
		cmd := exec.Command("go", args...)
		cmd.Dir = module
		// As lab.Binary builds, so that the two share compiled packages.
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=-trimpath")
		return lab.Output(t, cmd)
	}
	goCommand("mod", "init", "example.org/user")
	goCommand("work", "init", ".", root)
	out := goCommand("test", "-v", "-vet=off", "./...")
	if got := strings.Count(out, "--- PASS: Example"); got != 2*len(withExamples) {
		t.Errorf("%d examples ran, want two of each release:\n%s", got, out)
	}
}
