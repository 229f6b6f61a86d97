package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"ipoib-agent/agent"
	"ipoib-agent/config"
	"ipoib-agent/internal/sim/ibsim"
)

// A configFile is the value of --config.
type configFile string

func (f *configFile) addFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar((*string)(f), "config", "", "read `FILE`, not "+config.DefaultPath)
}

func (f configFile) path() string { return cmp.Or(string(f), config.DefaultPath) }

// absent reports whether there is no configuration file, so that the built-in defaults apply. That is so only if
// --config was not given and nothing is at the default path. A missing file that --config names, or a broken symbolic
// link, does not count as absent, so that loading it fails.
func (f configFile) absent() bool {
	_, err := os.Lstat(f.path())
	return f == "" && errors.Is(err, fs.ErrNotExist)
}

func (f configFile) load() (*config.Config, error) {
	if f.absent() {
		return config.Default(), nil
	}
	return config.Load(f.path())
}

// hostFlags choose the machine that a command looks at: this one, a copy of its sys and dev folders (--root), or a node
// of the ibsim simulator (--ibsim).
type hostFlags struct {
	root, node string
	stateDir   string // the value of --state-dir, which only the check and run commands have
	// logLevel is the value of --log-level, which only the run command has.
	logLevel logLevel
}

func (f *hostFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.root, "root", "/", "read the sys and dev folders in `DIR`")
	cmd.Flags().StringVar(&f.node, "ibsim", "", "be this `NODE` of the simulator in $IBSIM_SOCKNAME")
}

func (f *hostFlags) isThisMachine() bool { return f.node == "" && filepath.Clean(f.root) == "/" }

// names returns the names of this host: its host name and, in the simulator, the name of its simulated node.
func (f *hostFlags) names() []string {
	name, _ := os.Hostname() // on an error the name is empty, and so matches no list of hosts
	return []string{name, f.node}
}

// checkRoot returns an error if the value of --root is not a folder, or is a sys folder itself instead of the folder
// that contains sys.
func checkRoot(root string) error {
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		return fmt.Errorf("--root %q is not a folder", root)
	}
	if _, err := os.Stat(filepath.Join(root, "class/infiniband")); err == nil {
		return fmt.Errorf("--root %q is a sys folder itself; give the folder above it", root)
	}
	return nil
}

// open returns the agent.Options for the real or simulated host that the flags choose, and a function that closes the
// connection to that host.
func (f *hostFlags) open(cmd *cobra.Command) (agent.Options, func(), error) {
	o := agent.Options{Log: newLogger(cmd.ErrOrStderr(), f.logLevel), Version: buildVersion(), StateDir: f.stateDir}
	// Test whether --ibsim was given, and not whether its value is empty. An empty value, as from an unset shell
	// variable, must not make the command use the real fabric.
	if cmd.Flags().Changed("ibsim") {
		node, err := ibsim.Attach(cmp.Or(os.Getenv("IBSIM_SOCKNAME"), "sim"), f.node)
		o.Host = ibsim.Host{Node: node}
		return o, func() { node.Close() }, err
	}
	if err := checkRoot(f.root); err != nil {
		return o, nil, err
	}
	o.Host, o.Holds = agent.LinuxHost(f.root), agent.LinuxHolds(f.root)
	o.StateDir = cmp.Or(f.stateDir, filepath.Join(f.root, "var/lib/ipoib-agent"))
	return o, func() {}, nil
}
