package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"ipoib-agent/agent"
	"ipoib-agent/config"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/mcast"
)

const exitCodes = `Exit codes, as for a monitoring plugin:
  0  in every group
  1  a warning
  2  an IPoIB address does not work, a port is out of a group that IP needs,
     an [[expect]] is not met, or there is no RDMA port
  3  cannot tell, or bad usage or configuration`

func checkCommand() *cobra.Command {
	var p onePass
	var wait time.Duration
	var save, load string
	cmd := &cobra.Command{
		Use:   "check [INTERFACE...]",
		Short: "Say whether each port is in its groups, and if not, why",
		Long: `Check reads the host, asks the subnet manager, and says whether IP over
InfiniBand can work here. It changes nothing. Run it as root. If you name
interfaces, it tells only of those. If the daemon runs, check adds what only
that knows, such as since when, and whether a link is flapping. If all is well
here and a peer does not answer, use "ipoib-agent reach PEER".

After the subnet manager restarts, a host is out of its groups for a short time.
With --wait, check tries again until that is over, or the time is up.

For scripts, --verdict prints one line. Its first word is "works", "doubtful"
(a warning stands with which a ping may fail), "broken" or "unknown".

For a bug report, use --save. The file has what was read from sysfs, the host's
IP addresses, the SA's answers, the settings and the versions, but no key.
With it, --load gives the same verdict on any machine, and needs no root.

` + exitCodes,
		RunE: func(cmd *cobra.Command, names []string) error {
			if wait < 0 {
				return errors.New("--wait cannot be negative")
			}
			if slices.Contains(names, "") {
				return errors.New("the name of an interface is empty")
			}
			switch {
			case load != "":
				return p.loadCheck(cmd, load, names)
			case save != "":
				return p.saveCheck(cmd, save, wait, names)
			}
			return p.run(cmd, func(cfg *config.Config, o agent.Options) (*agent.Snapshot, error) {
				snapshot, err := checkUntilSettled(cmd.Context(), wait, func() (*agent.Snapshot, error) {
					return agent.New(cfg, o).CheckInterfaces(cmd.Context(), names...)
				})
				if err == nil {
					daemon, err := hearDaemon(cfg, p.host.isThisMachine())
					consultDaemon(snapshot, cfg, daemon, err)
				}
				return snapshot, err
			})
		},
	}
	p.addFlags(cmd)
	cmd.Flags().DurationVar(&wait, "wait", 0, "try again for up to `DURATION`, such as 60s")
	cmd.Flags().StringVar(&save, "save", "", "also write all that was read to `FILE`")
	cmd.Flags().StringVar(&load, "load", "", "judge the host that was saved in `FILE`, not this one")
	cmd.Flags().BoolVarP(&p.quiet, "quiet", "q", false, "print no result; only set the exit code")
	cmd.Flags().BoolVar(&p.verdict, "verdict", false, "print only one line, which begins with a fixed word")
	return cmd
}

type checkFunc func() (*agent.Snapshot, error)

// checkUntilSettled repeats check until it succeeds with a result that isSettled accepts, or until the time wait is
// over, and returns the last result. All hosts of a cluster may do this at once, so the pauses grow and are partly
// random.
func checkUntilSettled(ctx context.Context, wait time.Duration, check checkFunc) (*agent.Snapshot, error) {
	deadline := time.Now().Add(wait)
	for pause := time.Second; ; pause = min(2*pause, 4*time.Second) {
		snapshot, err := check()
		left := time.Until(deadline)
		if err == nil && isSettled(snapshot) || left <= 0 {
			return snapshot, err
		}
		select {
		case <-ctx.Done():
			return snapshot, err
		case <-time.After(min(pause-rand.N(pause/2), left)):
		}
	}
}

// isSettled reports whether the result of check is unlikely to improve by waiting. It is false for a result worse
// than a warning, and for the warnings that usually end within seconds: an interface gets carrier after its join,
// it gets an address after carrier, and a bond's member joins again.
func isSettled(s *agent.Snapshot) bool {
	if s.Severity().Outranks(finding.Warning) || mcast.NoAddress.In(s.Warnings) {
		return false
	}
	return !slices.ContainsFunc(s.Groups, func(e agent.Entry) bool {
		return mcast.NoCarrier.In(e.Warnings) || couldJoin(&e)
	})
}
