package agent

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"ipoib-agent/internal/text"
	"ipoib-agent/mcast"
)

// A Snapshot is all that the agent has decided, at one moment.
type Snapshot struct {
	Groups      []Entry        `json:"groups"`
	Problem     *mcast.Problem `json:"problem,omitempty"` // why the host has no port
	ReloadError string         `json:"reload_error,omitempty"`
}

// An Entry is the decision about one group of one port, or about a port that has none.
type Entry struct {
	Device    string `json:"device"`
	Port      int    `json:"port"`
	PKey      string `json:"pkey,omitempty"`
	Interface string `json:"interface,omitempty"`
	MGID      string `json:"mgid,omitempty"`
	mcast.Decision
	PortGbps      float64   `json:"port_rate_gbps,omitempty"`
	GroupGbps     float64   `json:"group_rate_gbps,omitempty"`
	MinGbps       float64   `json:"min_group_rate_gbps,omitempty"`
	GroupRateCode uint8     `json:"group_rate_code,omitempty"`
	GroupMTU      int       `json:"group_mtu,omitempty"`
	Held          bool      `json:"held,omitempty"`
	Since         time.Time `json:"since,omitzero"` // only the daemon knows

	tally tally
}

// Snapshot returns the current decisions. It asks neither the host nor the SA.
func (a *Agent) Snapshot() *Snapshot {
	r := a.roster.Load()
	s := &Snapshot{Groups: []Entry{}, Problem: r.problem, ReloadError: a.settings.Load().refusal}
	for _, w := range r.workers {
		if report := w.report.Load(); report != nil {
			s.Groups = append(s.Groups, report.entries...)
		}
	}
	return s
}

// WriteJSON writes the object that every command and /status print.
func (s *Snapshot) WriteJSON(w io.Writer) error {
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	return enc.Encode(s)
}

// A Severity is a monitoring plugin's state, and its exit code.
type Severity int

// The severities. Critical outranks Unknown: what is known to be broken comes first.
const (
	OK Severity = iota
	Warning
	Critical
	Unknown
)

func (s Severity) String() string { return [...]string{"OK", "WARNING", "CRITICAL", "UNKNOWN"}[s] }

func (s Severity) rank() int { return [...]int{OK: 0, Warning: 1, Unknown: 2, Critical: 3}[s] }

// Severity says how much an entry matters.
func (e *Entry) Severity() Severity {
	switch {
	case e.Out():
		return Critical
	case e.Action == mcast.Wait:
		return Unknown
	case e.Action == mcast.Refuse, len(e.Warnings) > 0:
		return Warning
	default:
		return OK
	}
}

// Name returns the interface's name, or else the port's.
func (e *Entry) Name() string {
	return cmp.Or(e.Interface, mcast.PortID{Device: e.Device, Number: e.Port}.String())
}

// Severity is that of the worst entry.
func (s *Snapshot) Severity() Severity {
	severity, _ := s.worst()
	return severity
}

// worst returns the severity, and a few words on its first cause.
func (s *Snapshot) worst() (Severity, string) {
	switch {
	case s.Problem != nil && s.Problem.Reason == mcast.NoDevice:
		return Critical, "no RDMA port to watch"
	case s.Problem != nil:
		return Unknown, "cannot list the RDMA devices"
	case len(s.Groups) == 0:
		return Unknown, "the ports are being read"
	}
	worst := &s.Groups[0]
	for n := range s.Groups {
		if e := &s.Groups[n]; e.Severity().rank() > worst.Severity().rank() {
			worst = e
		}
	}
	switch {
	case worst.Severity() != OK:
		return worst.Severity(), text.Clean(worst.Name()) + ": " + worst.brief()
	case s.ReloadError != "":
		return Warning, "the last reload failed"
	default:
		return OK, ""
	}
}

// brief names an entry's trouble, with the two figures that conflict.
func (e *Entry) brief() string {
	below := func(a, b float64) string { return fmt.Sprintf("%s (%g vs %g Gb/s)", e.Reason, a, b) }
	switch {
	case e.Reason == mcast.PortTooSlow:
		return below(e.PortGbps, e.GroupGbps)
	case e.Reason == mcast.PortBelowMinimum:
		return below(e.PortGbps, e.MinGbps)
	case e.Reason == mcast.GroupBelowMinimum:
		return below(e.GroupGbps, e.MinGbps)
	case e.Severity() == Warning && e.Action != mcast.Refuse:
		return string(e.Warnings[0].Code)
	case e.Action == mcast.Wait, e.Action == mcast.Refuse, e.Reason == mcast.SARejected:
		return string(e.Reason)
	case e.Action == mcast.Create:
		return "its broadcast group does not exist"
	default:
		return "not in its broadcast group"
	}
}

// Summary is the whole snapshot in one line that is safe for a terminal.
func (s *Snapshot) Summary() string {
	severity, cause := s.worst()
	in, wanted := 0, 0
	for n := range s.Groups {
		if e := &s.Groups[n]; e.Action != mcast.Skip {
			wanted++
			if e.In() {
				in++
			}
		}
	}
	count := fmt.Sprintf("in %d of %d groups", in, wanted)
	switch {
	case wanted == 0:
		return fmt.Sprintf("%s: %s", severity, cmp.Or(cause, "no IPoIB group to watch"))
	case cause == "":
		return fmt.Sprintf("%s: %s", severity, count)
	case wanted == 1:
		return fmt.Sprintf("%s: %s", severity, cause)
	default:
		return fmt.Sprintf("%s: %s; %s", severity, cause, count)
	}
}
