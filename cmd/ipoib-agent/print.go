package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"ipoib-agent/agent"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/check/screen"
	"ipoib-agent/mcast"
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

// withHint prepares an error from a request to the SA for the user. It appends the error's hint, if it has one, and
// turns a cancellation into "interrupted".
func withHint(err error) error {
	if problem, explained := errors.AsType[*mcast.Problem](err); explained && problem.Hint != "" {
		return fmt.Errorf("%w\nhint: %s", err, problem.Hint)
	} else if errors.Is(err, context.Canceled) {
		return errors.New("interrupted")
	}
	return err
}

// remark prints a message on standard error, so that it stays out of the command's result.
func remark(cmd *cobra.Command, words string) {
	fmt.Fprintln(cmd.ErrOrStderr(), "ipoib-agent:", text.Clean(words))
}
