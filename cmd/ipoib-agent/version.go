package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

// version is the newest entry of CHANGELOG.md. It is written here, and not taken
// from git, so that every way of building shows it. The Makefile reads this line,
// and `make dist VERSION=...` has the linker replace the value.
var version = "0.4.0"

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), cmd.Root().Name(), "version", cmd.Root().Version)
			return err
		},
	}
}

func buildVersion() string { return version }
