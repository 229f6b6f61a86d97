// Package compat has only tests. They hold this checkout to what each
// release promised its users. The files in testdata were read or written by those
// releases, and never change; a new release adds a folder.
package compat
