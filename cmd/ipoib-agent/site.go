package main

import (
	"cmp"

	"github.com/spf13/cobra"

	"ipoib-agent/config"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/conf/namemap"
)

// siteFlags are the paths of the expect file and the node name map, as given on the command line. The configuration has
// a key for each of them too.
type siteFlags struct {
	expect      string
	nodeNameMap string
}

// addFlags adds --expect and --node-name-map to cmd. expectUsage is the help text of --expect, which differs between
// commands.
func (f *siteFlags) addFlags(cmd *cobra.Command, expectUsage string) {
	cmd.Flags().StringVar(&f.expect, "expect", "", expectUsage)
	cmd.Flags().StringVar(&f.nodeNameMap, "node-name-map", "", "name the nodes as this `FILE` does")
}

// expectFile loads the expect file that --expect names, or else the one that the configuration names. It returns nil if
// neither names one.
func (f *siteFlags) expectFile(cmd *cobra.Command, cfg *config.Config) (*expectfile.File, error) {
	if f.expect == "-" {
		return parseFile(f.expect, cmd.InOrStdin(), expectfile.Parse)
	}
	return expectfile.Load(cmp.Or(f.expect, cfg.Fabric.ExpectFile))
}

// names loads the node name map that --node-name-map names, or else the one that the configuration names. It returns an
// empty map if neither names one.
func (f *siteFlags) names(cmd *cobra.Command, cfg *config.Config) (namemap.Map, error) {
	if f.nodeNameMap == "-" {
		return parseFile(f.nodeNameMap, cmd.InOrStdin(), namemap.Parse)
	}
	return namemap.Load(cmp.Or(f.nodeNameMap, cfg.Fabric.NodeNameMap))
}
