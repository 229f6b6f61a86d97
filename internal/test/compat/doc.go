// Package compat has only tests. They check that the current code is still compatible with each earlier release. The
// files in testdata were read or written by those releases, and never change; a new release adds a folder.
package compat
