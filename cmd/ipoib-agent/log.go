package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// newLogger returns the logger of a command other than the daemon. It writes directly to stderr, and so blocks if
// nobody reads that, which only the daemon must avoid.
func newLogger(stderr io.Writer, level logLevel) *slog.Logger {
	return formatFor(stderr)(stderr, slog.Level(level))
}

// A logFormat makes a logger that writes key=value lines. It quotes values where needed, so that text from outside
// cannot forge a line.
type logFormat func(io.Writer, slog.Level) *slog.Logger

func formatFor(stderr io.Writer) logFormat {
	if isJournal(stderr) {
		return journalLogger
	}
	return textLogger
}

func textLogger(w io.Writer, level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: level}))
}

// isJournal reports whether w is connected to systemd's journal. It compares w's device and inode with
// $JOURNAL_STREAM, since that variable is also inherited by programs whose output goes elsewhere.
func isJournal(w io.Writer) bool {
	f, ok := w.(*os.File)
	var stat unix.Stat_t
	if !ok || unix.Fstat(int(f.Fd()), &stat) != nil {
		return false
	}
	return os.Getenv("JOURNAL_STREAM") == fmt.Sprintf("%d:%d", stat.Dev, stat.Ino)
}

// journalLogger returns a logger for systemd's journal. Its lines have no timestamp, since the journal adds one, and
// start with the level as a syslog priority, such as <4>.
func journalLogger(w io.Writer, level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(journalWriter{w}, &slog.HandlerOptions{
		Level: level,
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		},
	}))
}

var priorities = map[string]int{"level=ERROR": 3, "level=WARN": 4, "level=INFO": 6, "level=DEBUG": 7}

// A journalWriter turns `level=WARN msg="..."` into `<4>"..."`.
type journalWriter struct{ io.Writer }

func (w journalWriter) Write(line []byte) (int, error) {
	level, rest, _ := bytes.Cut(line, []byte(" msg="))
	_, err := fmt.Fprintf(w.Writer, "<%d>%s", priorities[string(level)], rest)
	return len(line), err
}

// A logLevel is the value of --log-level.
type logLevel slog.Level

var logLevels = map[string]slog.Level{
	"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "warning": slog.LevelWarn, "error": slog.LevelError,
}

func (l *logLevel) Set(name string) error {
	level, known := logLevels[strings.ToLower(strings.TrimSpace(name))]
	if !known {
		return errors.New("use debug, info, warn or error")
	}
	*l = logLevel(level)
	return nil
}

func (l *logLevel) String() string { return strings.ToLower(slog.Level(*l).String()) }
func (l *logLevel) Type() string   { return "level" }
