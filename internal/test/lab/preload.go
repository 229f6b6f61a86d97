package lab

import (
	_ "embed"
	"fmt"
	"hash/crc32"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"ipoib-agent/internal/test/debian"
)

var (
	//go:embed preload/segments.c
	segmentsSource string
	//go:embed preload/resend.c
	resendSource string
)

// kernelStandIns returns, as a list for LD_PRELOAD, two libraries that do for OpenSM what the simulator has no kernel
// for. One splits tables into RMPP segments, and the other repeats unanswered SMInfo requests.
func kernelStandIns(tb testing.TB) string {
	tb.Helper()
	return compileLibrary(tb, "segments", segmentsSource) + ":" + compileLibrary(tb, "resend", resendSource)
}

func compileLibrary(tb testing.TB, name, source string) string {
	tb.Helper()
	file := name + ".so"
	key := fmt.Sprintf("%s-%08x", name, crc32.ChecksumIEEE([]byte(source)))
	dir := debian.Cached(tb, key, func(dir string) error {
		gcc := exec.Command("gcc", "-Wall", "-O2", "-shared", "-fPIC", "-x", "c", "-o", filepath.Join(dir, file), "-")
		gcc.Stdin = strings.NewReader(source)
		if out, err := gcc.CombinedOutput(); err != nil {
			return fmt.Errorf("gcc: %w\n%s", err, out)
		}
		return nil
	})
	return filepath.Join(dir, file)
}
