// Package capture records everything that one run of `ipoib-agent check` reads, so that the check can be replayed on
// any machine. It saves the raw answers of the kernel and of the SA, so that a replay also reproduces a bug in parsing
// them.
package capture

import (
	"encoding/json"
	"io"
	"os"
	"sync"
	"time"

	"ipoib-agent/agent"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/secret"
	"ipoib-agent/internal/base/stored"
	"ipoib-agent/internal/host/linux"
)

// Format describes the file in which a Capture is saved.
var Format = stored.Format{
	Header:   stored.Header{Format: "ipoib-agent check", Version: 1},
	What:     "a file from `ipoib-agent check --save`",
	LimitMiB: 32, // several times what a host with 1,000 virtual functions needs
	Lists:    map[string]int{"groups": 1 << 16, "exchanges": 1 << 17, "Interfaces": 2 * maxInterfaces, "Bonds": 1024},
	MaxItems: 500_000,
}

// A Capture holds everything that one run of `ipoib-agent check` read from its host and from the SA. While it is
// recording, it sends each distinct query to the host only once. A Capture that was read from a file replays the saved
// answers, and queries no machine.
type Capture struct {
	stored.Header
	Saved      time.Time         `json:"saved"`
	Release    string            `json:"release"`
	Versions   map[string]string `json:"versions,omitempty"`   // the versions of the kernel and the adapters
	Verdict    string            `json:"verdict"`              // the first line that the check printed
	Interfaces []string          `json:"interfaces,omitempty"` // the interfaces that the check was asked about
	Settings   Settings          `json:"settings"`
	State      state             `json:"state,omitzero"`

	Root      string           `json:"root,omitempty"`
	Kernel    kernelAnswers    `json:"kernel,omitzero"`
	Simulator simulatorAnswers `json:"simulator,omitzero"` // set for a simulated host, in place of Root and Kernel
	// SA has, for each port, the requests that the port sent to the SA and the answers that it got.
	SA     map[string]*conversation `json:"sa,omitempty"`
	Daemon answers[*agent.Snapshot] `json:"daemon,omitempty"`

	recording bool
	mu        sync.Mutex
}

// Record starts a Capture. It returns the Capture, and a copy of o whose Host saves in it everything that a check
// reads. root is the folder that holds the sys and dev folders of o.Host. It is empty for a simulated host.
func Record(o agent.Options, root string, settings Settings) (*Capture, agent.Options) {
	c := &Capture{
		Header:    Format.Header,
		Release:   o.Version,
		Settings:  settings,
		State:     readState(o.StateDir, root),
		Root:      root,
		SA:        make(map[string]*conversation),
		recording: true,
	}
	if root == "" {
		o.Host = recordedSA{&simulator{Host: o.Host, capture: c}, c}
	} else {
		o.Host = recordedSA{linux.On(kernel{c, linux.RunningKernel()}, root), c}
	}
	return c, o
}

// Save writes the Capture to a file, once the check is done. It first records the versions of the kernel and of the
// adapters for which watches returns true.
func (c *Capture) Save(path string, watches func(device string) bool) error {
	if c.Root != "" {
		c.Versions = linux.On(kernel{c, linux.RunningKernel()}, c.Root).Versions(watches)
	}
	c.mu.Lock()
	c.Saved = time.Now().UTC().Truncate(time.Millisecond)
	content, err := json.MarshalIndent(c, "", " ")
	c.mu.Unlock()
	if err != nil {
		return err
	}
	return Format.Write(path, content, stored.AsUsual)
}

// Read reads a file that Save wrote. The argument name is the file's name in error messages.
func Read(name string, r io.Reader) (*Capture, error) {
	c := new(Capture)
	if err := Format.Read(name, r, c); err != nil {
		return nil, err
	}
	if err := c.validate(); err != nil {
		return nil, stored.Damaged(name, secret.HideIn(err))
	}
	for _, daemon := range c.Daemon {
		addSeverities(daemon.Value)
	}
	return c, nil
}

// addSeverities gives the severity Warning to each warning in a saved daemon status that has none. Release 0.3.0 saved
// warnings without a severity, which would be read as OK.
func addSeverities(status *agent.Snapshot) {
	if status == nil {
		return
	}
	complete := func(warnings []finding.Finding) {
		for n := range warnings {
			warnings[n].Severity = max(warnings[n].Severity, finding.Warning)
		}
	}
	complete(status.Warnings)
	for _, e := range status.Groups {
		complete(e.Warnings)
	}
}

// Replay returns the agent options that make a check read the saved answers instead of a real host. Call done
// afterwards, to remove the temporary folder that holds the restored state files.
func (c *Capture) Replay() (o agent.Options, done func(), err error) {
	dir, err := os.MkdirTemp("", "ipoib-agent-")
	if err != nil {
		return o, nil, err
	}
	done = func() { os.RemoveAll(dir) }
	o, err = c.State.restore(dir, time.Since(c.Saved))
	if err != nil {
		done()
		return o, nil, err
	}
	o.Version = c.Release
	if c.Root == "" {
		o.Host = replayedSA{&simulator{capture: c}, c}
	} else {
		o.Host = replayedSA{linux.On(kernel{capture: c}, c.Root), c}
	}
	return o, done, nil
}

// AskDaemon returns the status of the host's daemon. While the Capture records, it gets the status from ask and saves
// it. In a replay it returns the saved status, and does not call ask.
func (c *Capture) AskDaemon(ask func() (*agent.Snapshot, error)) (*agent.Snapshot, error) {
	return c.Daemon.to(c, "status", func() (*agent.Snapshot, error) {
		status, err := ask()
		if status != nil && status.ReloadError != "" {
			status.ReloadError = "not saved, since it may quote any line of a file"
		}
		return status, err
	})
}
