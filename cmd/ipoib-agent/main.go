// Command ipoib-agent keeps a host in its IPoIB broadcast groups, and says why
// when it cannot.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
)

func main() { os.Exit(execute(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "ipoib-agent",
		Short: "Keep this host in its IPoIB broadcast groups",
		Long: `IP over InfiniBand (IPoIB) works only while a port is in the broadcast group of
its partition. ipoib-agent joins that group, creates it if it is missing, and
says why when a port cannot join.

  If this host has no IPoIB:          ipoib-agent check
  If it cannot reach another host:    ipoib-agent reach HOST
  To see which other hosts have none: ipoib-agent fabric
  To try it without an adapter:       ipoib-agent demo`,
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,

		PersistentPreRunE: checkFlags,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(runCommand(), checkCommand(), reachCommand(), fabricCommand(), statusCommand(), releaseCommand(),
		checkConfigCommand(), ratesCommand(), planCommand(), demoCommand(), versionCommand())
	for _, cmd := range root.Commands() {
		refuseRepeats(cmd)
	}
	return root
}

// An exitCode is the error that a command returns when it has already printed its result. It only sets the exit
// code of the process.
type exitCode finding.Severity

func (c exitCode) Error() string { return finding.Severity(c).String() }

// execute runs a command line and returns the exit code. An exitCode error gives its own value. Any other error is
// printed, and gives the code that monitoring systems read as UNKNOWN, not CRITICAL, so that a mistake in a script
// never gets a node taken out of service.
func execute(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := rootCommand()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.Execute()
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	for line := range strings.Lines(err.Error()) {
		line = strings.TrimSpace(line)
		if line != "" {
			fmt.Fprintln(stderr, "ipoib-agent:", text.Clean(line))
		}
	}
	return int(finding.Unknown)
}
