package subnet

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"ipoib-agent/internal/base/secret"
	"ipoib-agent/internal/base/stored"
)

// Format describes the file of a saved snapshot: its header, and the limits on its size and on the length of its lists.
// The limits leave room for a subnet that has used all of its LIDs, with each port in 60 partitions.
var Format = stored.Format{
	Header:   stored.Header{Format: "ipoib-agent fabric", Version: 1},
	What:     "a file from `ipoib-agent fabric --save`",
	LimitMiB: 256,
	Lists: map[string]int{
		"ports":              200_000,
		"devices":            100_000,
		"cables":             400_000,
		"partitions":         maxPartitions,
		"foreign_partitions": maxPartitions,
		"members":            4_000_000,
		"spot":               1_000_000,
		"pkeys":              8_000_000,
		"gaps":               2 * maxPartitions,
		"nodes":              400_000,
		"at":                 400_000,
		"managers":           1000,
	},
	MaxItems: 10_000,
}

// A file is the JSON form of a saved snapshot. It has a checksum, because one corrupted digit could put a healthy
// host on the list of hosts to drain. White space is not part of the checksum. A file without a checksum is accepted.
type file struct {
	stored.Header
	Agent    string          `json:"agent"` // the version of ipoib-agent that wrote the file
	Checksum *uint32         `json:"crc32,omitempty"`
	Snapshot json.RawMessage `json:"snapshot"`
}

// Save writes the snapshot to a file. If the snapshot has data that the SA gives only to a holder of its key, only
// the file's owner may read the file.
func (s *Snapshot) Save(path, agentVersion string) error {
	if !s.IsFromSA() {
		return fmt.Errorf("cannot write %s: the output of ibnetdiscover makes no snapshot; keep that output itself", path)
	}
	if err := CheckSize(s); err != nil {
		return fmt.Errorf("%s would have %w", path, err)
	}
	body, err := json.Marshal(s)
	if err != nil {
		return err
	}
	content, err := json.Marshal(file{Format.Header, agentVersion, new(crc32.ChecksumIEEE(body)), body})
	if err != nil {
		return err
	}
	if s.From.Keyed {
		return Format.Write(path, content, stored.OnlyOwner)
	}
	return Format.Write(path, content, stored.AsUsual)
}

// Load reads a file that Save wrote. The argument name is the file's name in error messages.
func Load(name string, r io.Reader) (*Snapshot, error) {
	var f file
	if err := Format.Read(name, r, &f); err != nil {
		return nil, err
	}
	s, err := f.decode()
	if err != nil {
		return nil, stored.Damaged(name, secret.HideIn(err))
	}
	if err := CheckSize(s); err != nil {
		return nil, fmt.Errorf("%s has %w", name, err)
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
	if err := s.checkParts(); err != nil {
		return nil, err
	}
	if err := s.cleanTexts(); err != nil {
		return nil, err
	}
	return s, nil
}
