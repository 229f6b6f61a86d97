package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"ipoib-agent/agent"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/host/hold"
)

func releaseCommand() *cobra.Command {
	var root string
	cmd := &cobra.Command{
		Use:   "release",
		Short: "Bring up every interface that enforce holds down",
		Long: `Release brings up the interfaces that the agent took down, and no others. It
needs no daemon. A daemon that still enforces takes them down again after
enforce_after.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := checkRoot(root); err != nil {
				return err
			}
			raised, err := agent.LinuxHolds(root).Release(func(hold.Link) bool { return true })
			for _, link := range raised {
				fmt.Fprintln(cmd.OutOrStdout(), "raised", text.Clean(link.Name))
			}
			if len(raised) == 0 && err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), "no interface is held down")
			}
			return err
		},
	}
	cmd.Flags().StringVar(&root, "root", "/", "the `DIR` that run was given")
	return cmd
}
