package lab

import (
	"os"
	"strings"
	"testing"
)

// ReleaseOnly skips a test unless `make test-release` runs it. That target finds
// such tests by their names, which begin with TestRelease.
func ReleaseOnly(tb testing.TB) {
	tb.Helper()
	if !strings.HasPrefix(tb.Name(), "TestRelease") {
		tb.Fatal("make test-release would not find this test: begin its name with TestRelease")
	}
	if os.Getenv("LAB_RELEASE") == "" {
		tb.Skip("make test-release runs this test")
	}
}
