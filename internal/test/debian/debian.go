// Package debian gives tests real programs without installing them. Installing
// opensm would start a subnet manager, which on a real host takes over a fabric.
//
// Packages are downloaded with a private copy of apt's state and unpacked into
// the user's cache folder. That needs no root, and runs no maintainer script.
package debian

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// A Root is a folder into which packages have been unpacked.
type Root string

// Unpack downloads and unpacks Debian packages, with those of their dependencies that this host lacks, and returns the
// cache folder that holds them. The test is skipped with -short. Without apt it is skipped too, except in CI, where it
// fails.
func Unpack(tb testing.TB, packages ...string) Root {
	tb.Helper()
	return unpack(tb, "host", "*", packages, "--reinstall")
}

// UnpackSystem is like Unpack, but includes all dependencies, so that the folder can be the root file system of another
// system.
func UnpackSystem(tb testing.TB, packages ...string) Root {
	tb.Helper()
	return unpack(tb, "system", "*", packages, "-o", nothingInstalled)
}

// UnpackKernel is like Unpack, for the packages of a Linux kernel. Of their dependencies it unpacks only those named
// linux-*, and so not the compiler or the tools for booting.
func UnpackKernel(tb testing.TB, packages ...string) Root {
	tb.Helper()
	return unpack(tb, "kernel", "linux-*", packages, "-o", nothingInstalled)
}

const nothingInstalled = "Dir::State::status=/dev/null"

// Path returns where a file of the packages is.
func (r Root) Path(name string) string { return filepath.Join(string(r), name) }

// Command prepares to run an unpacked program with the unpacked libraries.
func (r Root) Command(program string, args ...string) *exec.Cmd {
	for _, dir := range []string{"usr/bin", "usr/sbin", "bin", "sbin"} {
		if path, err := exec.LookPath(r.Path(dir + "/" + program)); err == nil {
			program = path
			break
		}
	}
	libraries, _ := filepath.Glob(r.Path("usr/lib/*-linux-gnu*")) // Glob fails only on a bad pattern.
	older, _ := filepath.Glob(r.Path("lib/*-linux-gnu*"))
	cmd := exec.Command(program, args...)
	cmd.Env = append(os.Environ(), "LD_LIBRARY_PATH="+strings.Join(append(libraries, older...), ":"))
	return cmd
}

// unpack downloads packages, and unpacks those whose names match a pattern.
func unpack(tb testing.TB, kind, pattern string, packages []string, options ...string) Root {
	tb.Helper()
	if testing.Short() {
		tb.Skip("needs Debian packages, and -short is set")
	}
	if _, err := exec.LookPath("apt-get"); err != nil {
		if os.Getenv("CI") != "" {
			tb.Fatalf("CI must be able to fetch %v: %v", packages, err)
		}
		tb.Skipf("needs apt to fetch %v", packages)
	}
	return Root(Cached(tb, kind+"-"+strings.Join(packages, "+"), func(dir string) error {
		archives, err := download(packages, options)
		if err != nil {
			return err
		}
		defer os.RemoveAll(archives)
		debs, _ := filepath.Glob(filepath.Join(archives, pattern+".deb"))
		for _, deb := range debs {
			if err := run("dpkg", "-x", deb, dir); err != nil {
				return err
			}
		}
		return nil
	}))
}

// download returns a temporary folder that holds the packages.
func download(packages, options []string) (string, error) {
	state, err := cachePath("apt")
	if err != nil {
		return "", err
	}
	unlock, err := lock(state)
	if err != nil {
		return "", err
	}
	defer unlock()
	if err := os.MkdirAll(filepath.Join(state, "partial"), 0o755); err != nil {
		return "", err
	}
	archives, err := os.MkdirTemp("", "debs")
	if err != nil {
		return "", err
	}
	apt := func(args ...string) error {
		return run("apt-get", append([]string{
			"-q", "-o", "Dir::State::Lists=" + state, "-o", "Dir::Cache=" + state + ".cache",
			"-o", "Dir::Cache::archives=" + archives, "-o", "Debug::NoLocking=true",
			"-o", "Acquire::Retries=3",
		}, args...)...)
	}
	// A broken third-party source fails the update, yet need not fail the download.
	updateErr := apt("update")
	args := append([]string{"install", "--download-only", "--yes", "--no-install-recommends"}, options...)
	if err := apt(append(args, packages...)...); err != nil {
		os.RemoveAll(archives)
		return "", errors.Join(err, updateErr)
	}
	return archives, nil
}

func run(program string, args ...string) error {
	if out, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w\n%s", program, strings.Join(args, " "), err, out)
	}
	return nil
}
