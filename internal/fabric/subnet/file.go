package subnet

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"ipoib-agent/internal/base/stored"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/sa"
)

// limitMiB has room for a full subnet, with each port in 60 partitions.
const limitMiB = 256

var format = stored.Header{Format: "ipoib-agent fabric", Version: 1}

// A file has a checksum, since one changed digit could drain a healthy host. White
// space is not part of it. A file with no checksum is accepted.
type file struct {
	stored.Header
	Agent    string          `json:"agent"` // the release that wrote it
	Checksum *uint32         `json:"crc32,omitempty"`
	Snapshot json.RawMessage `json:"snapshot"`
}

// Save replaces a file in one step. With what only the SA's key shows, the file
// is for its owner alone.
func (s *Snapshot) Save(path, agentVersion string) error {
	body, err := json.Marshal(s)
	if err != nil {
		return err
	}
	content, err := json.Marshal(file{format, agentVersion, new(crc32.ChecksumIEEE(body)), body})
	if err != nil {
		return err
	}
	if len(content) >= limitMiB<<20 {
		return fmt.Errorf("%s would be larger than the limit of %d MiB", path, limitMiB)
	}
	if s.From.Keyed {
		return stored.Write(path, append(content, '\n'), 0o600)
	}
	return stored.Write(path, append(content, '\n'), 0o644)
}

// Load reads what Save wrote. Its errors call the file name.
func Load(name string, r io.Reader) (*Snapshot, error) {
	var f file
	if err := stored.Read(name, r, format, limitMiB, &f); err != nil {
		return nil, err
	}
	s, err := f.decode()
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", name, err)
	}
	return s, nil
}

func (f *file) decode() (*Snapshot, error) {
	var body bytes.Buffer
	if err := json.Compact(&body, f.Snapshot); err != nil {
		return nil, errors.New("it has no snapshot")
	}
	if f.Checksum != nil && *f.Checksum != crc32.ChecksumIEEE(body.Bytes()) {
		return nil, errors.New(`its checksum is wrong. If you changed it on purpose, remove "crc32" from it`)
	}
	s := new(Snapshot)
	if err := json.Unmarshal(body.Bytes(), s); err != nil {
		return nil, err
	}
	if err := s.check(); err != nil {
		return nil, err
	}
	s.clean()
	return s, nil
}

// check refuses a snapshot that would make a judge panic, or say OK of nothing.
func (s *Snapshot) check() error {
	if s.From.Device == "" || len(s.Partitions) == 0 || slices.Contains(s.Ports, nil) || slices.Contains(s.Partitions, nil) {
		return errors.New("a part of it is missing")
	}
	ports := make(map[sa.GUID]bool, len(s.Ports))
	for _, port := range s.Ports {
		if ports[port.GUID] {
			return fmt.Errorf("it has port %v twice", port.GUID)
		}
		ports[port.GUID] = true
	}
	for _, p := range s.Partitions {
		if len(s.Gaps) == 0 && (p.Members == nil || p.Group == nil && !p.NoGroup) {
			return fmt.Errorf("a part of partition %v is missing", p.PKey)
		}
		for _, m := range slices.Concat(p.Members, p.Spot) {
			if !ports[m.GUID] {
				return fmt.Errorf("the member %v of %v is not among its ports", m.GUID, p.PKey)
			}
		}
	}
	return nil
}

// clean makes every text safe to print, since the file may come from anyone.
func (s *Snapshot) clean() {
	clean := func(texts ...*string) {
		for _, t := range texts {
			*t = text.Clean(*t)
		}
	}
	clean(&s.From.Device)
	for i := range s.From.Elsewhere {
		clean(&s.From.Elsewhere[i])
	}
	for _, port := range s.Ports {
		clean(&port.Node, &port.Peer.Node)
	}
	for i := range s.Devices {
		clean(&s.Devices[i].Node)
	}
	for i := range s.Cables {
		clean(&s.Cables[i].A.Node, &s.Cables[i].B.Node)
	}
	for i := range s.Managers {
		clean((*string)(&s.Managers[i].State))
	}
	for i := range s.Gaps {
		clean(&s.Gaps[i].Cause, (*string)(&s.Gaps[i].Kind))
		for n := range s.Gaps[i].Nodes {
			clean(&s.Gaps[i].Nodes[n])
		}
	}
}
