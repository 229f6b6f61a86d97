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

// kernelStandIns returns the paths of two libraries, as a list for LD_PRELOAD. They do work for OpenSM that the kernel
// does on a real host, and that the simulator leaves out. One splits tables into RMPP segments, and the other repeats
// unanswered SMInfo requests.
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
