package main

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"os"

	"golang.org/x/sys/unix"
)

// newLogger returns a log of key=value lines, which quotes whatever came from outside.
func newLogger(stderr io.Writer) *slog.Logger {
	if isJournal(stderr) {
		return journalLogger(stderr)
	}
	return slog.New(slog.NewTextHandler(stderr, nil))
}

// isJournal compares the stream itself, since $JOURNAL_STREAM is inherited by
// programs whose output goes elsewhere.
func isJournal(w io.Writer) bool {
	f, ok := w.(*os.File)
	var stat unix.Stat_t
	return ok && unix.Fstat(int(f.Fd()), &stat) == nil && os.Getenv("JOURNAL_STREAM") == fmt.Sprintf("%d:%d", stat.Dev, stat.Ino)
}

// journalLogger leaves the time to the journal, and gives it the level as a priority.
func journalLogger(w io.Writer) *slog.Logger {
	return slog.New(slog.NewTextHandler(journalWriter{w}, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		},
	}))
}

var priorities = map[string]int{"level=ERROR": 3, "level=WARN": 4, "level=INFO": 6}

// A journalWriter turns `level=WARN msg="..."` into `<4>"..."`.
type journalWriter struct{ io.Writer }

func (w journalWriter) Write(line []byte) (int, error) {
	level, rest, _ := bytes.Cut(line, []byte(" msg="))
	_, err := fmt.Fprintf(w.Writer, "<%d>%s", priorities[string(level)], rest)
	return len(line), err
}
