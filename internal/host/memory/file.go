package memory

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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

const (
	fileName      = "groups.json"
	formatVersion = 1
	maxFileSize   = 64 << 20 // room for 100,000 groups
)

var (
	errDamaged = errors.New("damaged")
	errNewer   = errors.New("from a newer ipoib-agent")
)

// The file has types of its own, so that no change elsewhere can change its
// format. Rates and MTUs are the SA's codes. Older releases also wrote their
// "settings" into each record, and can do without them.
type file struct {
	Version int      `json:"version"`
	Groups  []record `json:"groups"`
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
		GUID: key.GUID, PKey: key.PKey, Seen: e.seen.UTC().Truncate(time.Second),
		Rate: g.Rate, MTU: g.MTU, QKey: g.QKey, SL: g.SL, TClass: g.TClass, Life: g.Life, FlowLabel: g.FlowLabel, HopLimit: g.HopLimit,
		SMLID: e.SMLID, UsableRate: e.UsableRate,
	}
}

func (r *record) entry() entry {
	group := sa.Member{Rate: r.Rate, MTU: r.MTU, QKey: r.QKey, SL: r.SL, TClass: r.TClass, Life: r.Life, FlowLabel: r.FlowLabel, HopLimit: r.HopLimit}
	return entry{mcast.Memory{Group: group, SMLID: r.SMLID, UsableRate: r.UsableRate}, r.Seen}
}

// fitsOnTheWire reports whether the SA could have sent these values. Others
// would be cut to fit, and create a group that nobody has ever seen.
func (r *record) fitsOnTheWire() bool {
	return 0 < r.Rate && r.Rate < 64 && 0 < r.MTU && r.MTU < 64 && r.SL < 16 && r.Life < 64 && r.FlowLabel < 1<<20
}

func readFile(dir string) (map[Key]entry, error) {
	path := filepath.Join(dir, fileName)
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	b, err := io.ReadAll(io.LimitReader(f, maxFileSize))
	if err != nil {
		return nil, err
	}

	// A newer format may not decode as this one does, but its version does.
	var content file
	err = json.Unmarshal(b, &content)
	switch {
	case content.Version > formatVersion:
		return nil, fmt.Errorf("%s has format %d, %w; this one reads format %d", path, content.Version, errNewer, formatVersion)
	case err != nil:
		return nil, fmt.Errorf("%s is %w: %w", path, errDamaged, err)
	case content.Version != formatVersion:
		return nil, fmt.Errorf("%s is %w: it names no format", path, errDamaged)
	}
	entries := make(map[Key]entry, len(content.Groups))
	for _, r := range content.Groups {
		if !r.fitsOnTheWire() {
			return nil, fmt.Errorf("%s is %w: the group of P_Key %s has values that no group can have", path, errDamaged, r.PKey)
		}
		entries[Key{r.GUID, r.PKey}] = r.entry()
	}
	return entries, nil
}

// writeFile makes a file that anyone may read, as `check` does.
func writeFile(dir string, entries map[Key]entry) error {
	content := file{formatVersion, []record{}}
	for key, e := range entries {
		if r := newRecord(key, e); r.fitsOnTheWire() {
			content.Groups = append(content.Groups, r)
		}
	}
	slices.SortFunc(content.Groups, func(a, b record) int { return cmp.Or(cmp.Compare(a.GUID, b.GUID), cmp.Compare(a.PKey, b.PKey)) })
	b, err := json.MarshalIndent(content, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return stored.Write(filepath.Join(dir, fileName), append(b, '\n'), 0o644)
}
