// Package capture keeps all that one check has read, so that the same code can
// judge it again on any machine. It keeps the answers of the kernel and of the SA
// as they came, so that a mistake in reading them can be found too.
package capture

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"ipoib-agent/agent"
	"ipoib-agent/internal/base/secret"
	"ipoib-agent/internal/base/stored"
	"ipoib-agent/internal/host"
)

// Format is that of a saved Capture.
var Format = stored.Format{
	Header:   stored.Header{Format: "ipoib-agent check", Version: 1},
	What:     "a file from `ipoib-agent check --save`",
	LimitMiB: 32, // a host with 1,000 virtual functions takes about 4
	MaxItems: 1_000_000,
}

// Each entry of a folder, and each simulated port, may cost a goroutine.
const maxEntries = 1 << 16

// A Capture is one check of one host. While it records, each question is put to
// the host once. A Capture that was read from a file asks nothing of any machine.
type Capture struct {
	stored.Header
	Saved      time.Time         `json:"saved"`
	Release    string            `json:"release"`
	Versions   map[string]string `json:"versions,omitempty"`   // of the kernel and the adapters
	Verdict    string            `json:"verdict"`              // the first line that the check printed
	Interfaces []string          `json:"interfaces,omitempty"` // those that it was asked about
	Settings   Settings          `json:"settings"`
	State      state             `json:"state,omitzero"`

	Root      string                   `json:"root,omitempty"`
	Kernel    kernelAnswers            `json:"kernel,omitzero"`
	Simulator simulatorAnswers         `json:"simulator,omitzero"` // in place of the two above
	SA        map[string]*conversation `json:"sa,omitempty"`       // by port
	Daemon    answers[*agent.Snapshot] `json:"daemon,omitempty"`

	recording bool
	mu        sync.Mutex
}

// Record returns a Capture, and the options with which a check fills it. The
// root is that of o's Host, or empty for a simulated one.
func Record(o agent.Options, root string, settings Settings) (*Capture, agent.Options) {
	c := &Capture{
		Header: Format.Header, Release: o.Version,
		Settings: settings, State: readState(o.StateDir, root), Root: root,
		SA: make(map[string]*conversation), recording: true,
	}
	if root == "" {
		o.Host = recordedSA{&simulator{Host: o.Host, capture: c}, c}
	} else {
		o.Host = recordedSA{host.On(kernel{c, host.RunningKernel()}, root), c}
	}
	return c, o
}

// Save writes the file, once the check is done. It adds the versions of the
// devices that the check has watched.
func (c *Capture) Save(path string, watches func(device string) bool) error {
	if c.Root != "" {
		c.Versions = host.On(kernel{c, host.RunningKernel()}, c.Root).Versions(watches)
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

// Read reads what Save wrote. Its errors call the file name.
func Read(name string, r io.Reader) (*Capture, error) {
	c := new(Capture)
	if err := Format.Read(name, r, c); err != nil {
		return nil, err
	}
	if err := c.validate(); err != nil {
		return nil, stored.Damaged(name, secret.HideIn(err))
	}
	return c, nil
}

// validate refuses what no host can have answered, and what would cost much more than its size.
func (c *Capture) validate() error {
	if c.Root != "" && len(c.Kernel.Folders) == 0 || c.Root == "" && len(c.Simulator.Scans) == 0 {
		return errors.New("it has nothing of a host")
	}
	entries := 0
	for _, scan := range c.Simulator.Scans {
		entries += len(scan.Value.Ports) + len(scan.Value.Interfaces)
	}
	for path, folder := range c.Kernel.Folders {
		entries += len(folder.Value)
		seen := make(map[string]bool)
		for _, name := range folder.Value {
			if seen[name] || strings.Contains(name, "/") {
				return fmt.Errorf("the folder %q cannot have such an entry as %q", path, name)
			}
			seen[name] = true
		}
	}
	if entries > maxEntries {
		return fmt.Errorf("it lists more than the limit of %d files and devices", maxEntries)
	}
	return nil
}

// Replay returns the options with which a check sees the saved host, and what to
// call when done with them.
func (c *Capture) Replay() (o agent.Options, done func(), err error) {
	dir, err := os.MkdirTemp("", "ipoib-agent-")
	if err != nil {
		return o, nil, err
	}
	done = func() { os.RemoveAll(dir) }
	if o, err = c.State.restore(dir, time.Since(c.Saved)); err != nil {
		done()
		return o, nil, err
	}
	o.Version = c.Release
	if c.Root == "" {
		o.Host = replayedSA{&simulator{capture: c}, c}
	} else {
		o.Host = replayedSA{host.On(kernel{capture: c}, c.Root), c}
	}
	return o, done, nil
}

// AskDaemon returns what the running daemon said. Only a recording calls ask.
func (c *Capture) AskDaemon(ask func() (*agent.Snapshot, error)) (*agent.Snapshot, error) {
	return c.Daemon.to(c, "status", func() (*agent.Snapshot, error) {
		status, err := ask()
		if status != nil && status.ReloadError != "" {
			status.ReloadError = "not saved, since it may quote any line of a file"
		}
		return status, err
	})
}
