package agent

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"io"
	"time"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/page"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/mcast"
)

// A Snapshot has the agent's decisions and findings about the host at one moment, in the form in which they are written
// as JSON.
type Snapshot struct {
	Groups      []Entry           `json:"groups"`
	Unmet       []ExpectFinding   `json:"unmet,omitempty"`    // each [[expect]] that is known not to be met
	Unjudged    []ExpectFinding   `json:"unjudged,omitempty"` // each [[expect]] that cannot be judged
	Warnings    []finding.Finding `json:"warnings,omitempty"` // the warnings about the host as a whole
	Problem     *mcast.Problem    `json:"problem,omitempty"`  // why no port is watched; nil if some port is
	ReloadError string            `json:"reload_error,omitempty"`
	Version     string            `json:"version,omitempty"` // the agent's version
	Kernel      string            `json:"kernel,omitempty"`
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
	GroupQKey     string    `json:"group_qkey,omitempty"`
	GroupSL       *uint8    `json:"group_sl,omitempty"`
	GroupMLID     string    `json:"group_mlid,omitempty"`
	InterfaceMTU  int       `json:"interface_mtu,omitempty"`
	InterfaceMode string    `json:"interface_mode,omitempty"`
	Held          bool      `json:"held,omitempty"`
	Since         time.Time `json:"since,omitzero"`       // when the daemon first made this decision, if known
	GUID          string    `json:"guid,omitempty"`       // the port's GUID
	Firmware      string    `json:"firmware,omitempty"`   // the version of the adapter's firmware
	Membership    string    `json:"membership,omitempty"` // "full" or "limited"
	// Bond is the name of the bond of which the interface is a member, if any.
	Bond      string   `json:"bond,omitempty"`
	Addresses []string `json:"addresses,omitzero"` // the IP addresses of the interface and its bond; nil if not known
	// Excused is set if the port is out of its group but the host's IP does not depend on it. It is the code of the
	// warning that says why, such as a degraded bond, and is set even if the configuration ignores that warning.
	Excused mcast.WarningCode `json:"excused,omitempty"`
	// PolicyID is a checksum of the policy settings that apply to the group. `check` compares its own with the
	// daemon's, to see whether the daemon runs with other settings.
	PolicyID string `json:"policy_id,omitempty"`
}

// An ExpectFinding reports an [[expect]] table of the configuration that is not met or cannot be judged. Its message
// says both what was expected and what was found.
type ExpectFinding struct {
	Expect string `json:"expect"` // the [[expect]] in short, as the metric's label has it
	finding.Finding
}

// Snapshot returns the current decisions. It asks neither the host nor the SA.
func (a *Agent) Snapshot() *Snapshot { return a.report().snapshot() }

func (r *hostReport) snapshot() *Snapshot {
	s := &Snapshot{
		Groups:      []Entry{},
		Warnings:    r.warnings,
		Problem:     r.scan.Problem,
		ReloadError: r.reloadError,
		Version:     r.version,
		Kernel:      r.scan.Kernel,
	}
	for g := range r.groups {
		s.Groups = append(s.Groups, g.entry(r.scan))
	}
	for _, e := range r.expectations {
		switch {
		case e.isUnmet():
			s.Unmet = append(s.Unmet, ExpectFinding{e.String(), e.result})
		case e.isUnjudged():
			s.Unjudged = append(s.Unjudged, ExpectFinding{e.String(), e.result})
		}
	}
	return s
}

func (g *groupReport) entry(s *scan) Entry {
	f := &g.facts
	i := &f.Interface
	e := Entry{
		Device:        f.Port.Device,
		Port:          f.Port.Number,
		PortGbps:      f.Port.Gbps,
		Firmware:      s.Firmware[f.Port.Device],
		Interface:     i.Name,
		InterfaceMTU:  i.MTU,
		InterfaceMode: i.Mode,
		Held:          i.Held,
		Decision:      g.Decision,
		Since:         g.since.UTC().Truncate(time.Millisecond),
		Membership:    f.Membership(),
		Excused:       g.excused,
	}
	if bond := s.Network.BondOf(i.Name); bond != nil {
		e.Bond = bond.Name
	}
	if addresses, known := s.Network.AddressesOf(i.Name); known {
		e.Addresses = make([]string, len(addresses))
		for n, address := range addresses {
			e.Addresses[n] = address.String()
		}
	}
	if f.PKey != 0 {
		e.PKey = f.PKey.String()
		e.MGID = f.MGID.String()
		e.MinGbps = g.policy.MinRate.Gbps()
		e.PolicyID = policyID(g.policy)
	}
	if guid := f.Port.GID.GUID(); guid != 0 {
		e.GUID = guid.String()
	}
	if group := f.Answer.Group; group != nil {
		e.GroupGbps = group.Rate.Gbps()
		e.GroupRateCode = uint8(group.Rate)
		e.GroupMTU = group.MTU.Bytes()
		e.GroupQKey = ipoib.FormatQKey(group.QKey)
		e.GroupSL = new(group.SL)
		e.GroupMLID = formatMLID(group.MLID)
	}
	return e
}

func policyID(p mcast.Policy) string {
	p.Ignored = 0
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE(fmt.Append(nil, p)))
}

func formatMLID(mlid uint16) string { return fmt.Sprintf("0x%04x", mlid) }

// WriteJSON writes the snapshot as a JSON object, as `check --json`, `status --json` and /status print it.
func (s *Snapshot) WriteJSON(w io.Writer) error { return page.WriteJSON(w, s) }

// Name returns the interface's name, or else the port's.
func (e *Entry) Name() string {
	return cmp.Or(e.Interface, mcast.PortID{Device: e.Device, Number: e.Port}.String())
}
