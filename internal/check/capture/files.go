package capture

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"ipoib-agent/agent"
	"ipoib-agent/config"
	"ipoib-agent/internal/host/hold"
)

// This file saves and restores the agent's own files: the configuration, the remembered multicast groups (groups.json),
// and the record of the interfaces that the agent has set down and keeps down (held.json).

// Settings are a configuration file without its comments. Those are left out, since they may hold secrets.
type Settings struct {
	Name string `json:"name"`
	Text string `json:"text"`
}

var stringOrComment = regexp.MustCompile(`(?s)""".*?"""|'''.*?'''|"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|#[^\r\n]*`)

// NewSettings returns a configuration file without its comments. The content must be valid for config.Parse.
func NewSettings(name, content string) Settings {
	text, _, _ := transform.String(unicode.BOMOverride(transform.Nop), content)
	return Settings{name, stringOrComment.ReplaceAllStringFunc(text, func(match string) string {
		if match[0] == '#' {
			return ""
		}
		return match
	})}
}

// Parse parses the saved text of the configuration file.
func (s Settings) Parse() (*config.Config, error) {
	return config.Parse(s.Name, strings.NewReader(s.Text))
}

// state has the saved content of the daemon's two state files, groups.json and held.json.
type state struct {
	Groups json.RawMessage `json:"groups.json,omitempty"`
	Holds  json.RawMessage `json:"held.json,omitempty"`
}

const (
	groupsFile = "groups.json"
	holdsFile  = "run/ipoib-agent/held.json"
)

func readState(stateDir, root string) state {
	return state{readJSON(stateDir, groupsFile), readJSON(root, holdsFile)}
}

func readJSON(dir, name string) json.RawMessage {
	if dir == "" {
		return nil
	}
	content, err := os.ReadFile(filepath.Join(dir, name))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil || !json.Valid(content):
		// A damaged state file may hold anything, so its content is not saved. The placeholder is no valid state file
		// either, so a replay also finds the file damaged.
		return json.RawMessage(`"damaged or unreadable"`)
	default:
		return content
	}
}

// restore writes the saved state files into dir, and returns agent options that use them. The argument ago is the age
// of the Capture. The timestamps of the remembered groups are moved forward by that much, so that the groups do not
// expire.
func (s state) restore(dir string, ago time.Duration) (agent.Options, error) {
	write := func(name string, content []byte) error {
		if content == nil {
			return nil
		}
		path := filepath.Join(dir, name)
		return errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, 0o600))
	}
	// The hold.Keeper gets nil in place of the means to take links down and up, so a replay cannot touch an interface
	// of this machine.
	o := agent.Options{StateDir: dir, Holds: hold.New(dir, nil)}
	return o, errors.Join(write(groupsFile, later(s.Groups, ago)), write(holdsFile, s.Holds))
}

var timestamp = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)`)

// later adds a duration to every timestamp in a file's content. A replay uses it to make an old Capture look
// fresh, so that the remembered groups in it do not expire.
func later(content []byte, by time.Duration) []byte {
	return timestamp.ReplaceAllFunc(content, func(match []byte) []byte {
		t, err := time.Parse(time.RFC3339, string(match))
		if err != nil {
			return match
		}
		return t.Add(by).AppendFormat(nil, time.RFC3339)
	})
}
