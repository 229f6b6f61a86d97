package debian

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// Cached returns the path of the cache folder named key. If that folder has not been filled yet, it first calls fill.
// Test binaries that need the same folder at the same time wait for each other.
func Cached(tb testing.TB, key string, fill func(dir string) error) string {
	tb.Helper()
	dir, err := cachePath(key)
	if err == nil {
		err = fillOnce(dir, fill)
	}
	if err != nil {
		tb.Fatalf("preparing %s: %v", key, err)
	}
	return dir
}

// Refreshed returns the path of the cache folder named key, after calling refresh to bring the folder up to date.
// Unlike Cached, it does so at every call, though never in two test binaries at once.
func Refreshed(tb testing.TB, key string, refresh func(dir string)) string {
	tb.Helper()
	dir := Cached(tb, key, func(string) error { return nil })
	unlock, err := lock(dir)
	if err != nil {
		tb.Fatal(err)
	}
	defer unlock()
	refresh(dir)
	return dir
}

func fillOnce(dir string, fill func(dir string) error) error {
	unlock, err := lock(dir)
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := os.Stat(dir + ".done"); err == nil {
		return nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	if err := fill(dir); err != nil {
		return err
	}
	return os.WriteFile(dir+".done", nil, 0o644)
}

func cachePath(key string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	cache = filepath.Join(cache, "ipoib-agent-lab")
	return filepath.Join(cache, key), os.MkdirAll(cache, 0o755)
}

func lock(path string) (unlock func(), err error) {
	f, err := os.Create(path + ".lock")
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX); err != nil {
		f.Close()
		return nil, err
	}
	return func() { f.Close() }, nil
}
