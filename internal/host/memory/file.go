package memory

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"ipoib-agent/internal/base/stored"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

const fileName = "groups.json"

var format = stored.Format{
	Header:   stored.Header{Version: 1},
	What:     "a file of remembered groups",
	LimitMiB: 64,
	Lists:    map[string]int{"groups": 200_000},
	MaxItems: 1000,
}

// A file is the content of the state file. It has types of its own, so that no change in another package can
// change the stored format. Rates and MTUs are stored as the SA's codes. Older releases also wrote a field
// "settings" into each record, but they can read a file that lacks it.
type file struct {
	stored.Header
	Groups []record `json:"groups"`
}

type record struct {
	GUID sa.GUID   `json:"guid,string"`
	PKey sa.PKey   `json:"pkey"`
	Seen time.Time `json:"asked"`

	Rate      rate.Rate `json:"rate"`
	MTU       sa.MTU    `json:"mtu"`
	QKey      uint32    `json:"qkey"`
	SL        uint8     `json:"sl"`
	TClass    uint8     `json:"tclass"`
	Life      uint8     `json:"packet_life"`
	FlowLabel uint32    `json:"flow_label"`
	HopLimit  uint8     `json:"hop_limit"`

	SMLID      uint16    `json:"sm_lid"`
	UsableRate rate.Rate `json:"usable_rate"`
}

func newRecord(key Key, e entry) record {
	g := &e.Group
	return record{
		GUID:       key.GUID,
		PKey:       key.PKey,
		Seen:       e.seen.UTC().Truncate(time.Second),
		Rate:       g.Rate,
		MTU:        g.MTU,
		QKey:       g.QKey,
		SL:         g.SL,
		TClass:     g.TClass,
		Life:       g.Life,
		FlowLabel:  g.FlowLabel,
		HopLimit:   g.HopLimit,
		SMLID:      e.SMLID,
		UsableRate: e.UsableRate,
	}
}

func (r *record) entry() entry {
	group := sa.Member{
		Rate:      r.Rate,
		MTU:       r.MTU,
		QKey:      r.QKey,
		SL:        r.SL,
		TClass:    r.TClass,
		Life:      r.Life,
		FlowLabel: r.FlowLabel,
		HopLimit:  r.HopLimit,
	}
	return entry{mcast.Memory{Group: group, SMLID: r.SMLID, UsableRate: r.UsableRate}, r.Seen}
}

// fitsOnTheWire reports whether each stored value fits its field of an MCMemberRecord. A larger value would be
// truncated in the request, and the agent would create a group with values that it never had.
func (r *record) fitsOnTheWire() bool {
	return 0 < r.Rate && r.Rate < 64 && 0 < r.MTU && r.MTU < 64 && r.SL < 16 && r.Life < 64 && r.FlowLabel < 1<<20
}

func readFile(dir string) (map[Key]entry, error) {
	path := filepath.Join(dir, fileName)
	var content file
	err := format.Load(path, &content)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	entries := make(map[Key]entry, len(content.Groups))
	for _, r := range content.Groups {
		if !r.fitsOnTheWire() {
			cause := fmt.Errorf("the group of P_Key %s has values that no group can have", r.PKey)
			return nil, stored.Damaged(path, cause)
		}
		entries[Key{r.GUID, r.PKey}] = r.entry()
	}
	return entries, nil
}

// writeFile writes the entries to the state file in dir, except those with a value that does not fit an MCMemberRecord.
// The file is readable by all users, since any user may run `check`, which reads it.
func writeFile(dir string, entries map[Key]entry) error {
	content := file{format.Header, []record{}}
	for key, e := range entries {
		if r := newRecord(key, e); r.fitsOnTheWire() {
			content.Groups = append(content.Groups, r)
		}
	}
	slices.SortFunc(content.Groups, func(a, b record) int {
		return cmp.Or(cmp.Compare(a.GUID, b.GUID), cmp.Compare(a.PKey, b.PKey))
	})
	b, err := json.MarshalIndent(content, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return format.Write(filepath.Join(dir, fileName), b, stored.Everyone)
}
