// Package saved reads a fabric from a file, which is either a snapshot from
// `fabric --save` or the output of ibnetdiscover.
package saved

import (
	"bufio"
	"bytes"
	"io"

	"ipoib-agent/internal/base/source"
	"ipoib-agent/internal/fabric/read/ibnetdiscover"
	"ipoib-agent/internal/fabric/subnet"
)

// Read tells the two kinds of file apart by their content. Errors and warnings call the file name.
func Read(name string, r io.Reader) (*subnet.Snapshot, []source.Remark, error) {
	// Both readers have this limit. It is set here too, so that a file that is too large still fails at once.
	in := bufio.NewReader(source.Limit(r, subnet.Format.LimitMiB))
	start, _ := in.Peek(in.Size()) // after an error, the next read fails too

	const marksAndSpaces = "\ufeff\xff\xfe\x00 \t\r\n" // of UTF-8 and UTF-16
	if !bytes.HasPrefix(bytes.TrimLeft(start, marksAndSpaces), []byte("{")) {
		return ibnetdiscover.Parse(name, in)
	}
	snapshot, err := subnet.Load(name, in)
	return snapshot, nil, err
}
