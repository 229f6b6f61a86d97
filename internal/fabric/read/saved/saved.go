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

// Read reads a snapshot or the output of ibnetdiscover, and tells the two apart by their content. The argument
// name is the file's name in errors and warnings.
func Read(name string, r io.Reader) (*subnet.Snapshot, []source.Remark, error) {
	// Both parsers limit the file's size themselves, but they cannot see that size through the buffer. So the
	// limit is set here too, and a file that is too large still fails at once.
	in := bufio.NewReader(source.Limit(r, subnet.Format.LimitMiB))
	start, _ := in.Peek(in.Size()) // an error can be ignored here, because the parser's next read fails too

	const marksAndSpaces = "\ufeff\xff\xfe\x00 \t\r\n" // byte order marks and white space, in UTF-8 and UTF-16
	if !bytes.HasPrefix(bytes.TrimLeft(start, marksAndSpaces), []byte("{")) {
		return ibnetdiscover.Parse(name, in)
	}
	snapshot, err := subnet.Load(name, in)
	return snapshot, nil, err
}
