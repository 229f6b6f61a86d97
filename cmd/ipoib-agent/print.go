package main

import (
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"ipoib-agent/agent"
	"ipoib-agent/internal/screen"
)

func printSnapshot(w io.Writer, s *agent.Snapshot, now time.Time, asJSON bool) error {
	if asJSON {
		return s.WriteJSON(w)
	}
	_, err := io.WriteString(w, screen.Render(s, now, wantsColour(w)))
	return err
}

func wantsColour(w io.Writer) bool {
	return isTerminal(w) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	if !ok {
		return false
	}
	_, err := unix.IoctlGetTermios(int(f.Fd()), unix.TCGETS)
	return err == nil
}
