package partitions

import (
	"regexp"
	"strings"

	"ipoib-agent/sa"
)

// Unidentified is the comment that is written in partitions.conf after the GUID of a port whose host is not known.
const Unidentified = "unidentified"

var (
	// portName matches what can be the name of a port: "gpu01", "gpu01 mlx5_0" or "gpu01 mlx5_0/2".
	portName = regexp.MustCompile(`^[\w.-]+([ :][\w.-]+(/\d+)?)?$`)
	// hostAndAdapter matches a host followed by a well-known form of adapter name, as in "gpu01 mlx5_0". Such a
	// comment can only be the name of a port.
	hostAndAdapter = regexp.MustCompile(`^[\w.-]+[ :](mlx[45]_\w+|HCA-\d+|hfi1_\d+|ib[a-z]\d\w*)(/\d+)?$`)
)

// comment returns the comment for the port's new line in partitions.conf, such as "  # gpu01 mlx5_0". It returns ""
// if p.Comment does not look like the name of a port.
func (p Port) comment() string {
	if !isPortName(p.Comment) {
		return ""
	}
	return "  # " + p.Comment
}

// onlyNames reports whether a comment in partitions.conf can be deleted together with the port's entry. It can if it is
// empty, is "unidentified", is the name of this port or its host, or has the form of any port's name with a well-known
// adapter, such as "gpu01 mlx5_0".
func onlyNames(comment string, port Port) bool {
	words := trim(strings.TrimPrefix(comment, "#"))
	host, _, _ := strings.Cut(port.Comment, " ")
	return words == "" || words == Unidentified || hostAndAdapter.MatchString(words) ||
		strings.EqualFold(words, port.Comment) || strings.EqualFold(words, host)
}

// Comments returns, by GUID, the names that the file's comments give to the ports of a partition, as in
// "0x0002c90300a1b2c3=full,  # gpu01 mlx5_0". A comment counts only if the GUID is the only entry on its line, and the
// comment looks like the name of a port.
func (c *Config) Comments(p *Partition) map[sa.GUID]string {
	d := &draft{Config: c}
	names := map[sa.GUID]string{}
	for _, entry := range p.members {
		if entry.kind != onePort || !d.startsLine(int(entry.start)) {
			continue
		}
		rest, comment, _ := d.between(d.field(entry).end(), d.lineAt(int(entry.start)).end()).cut("#")
		if name := trim(comment.text); strings.Trim(rest.text, blanks+",;") == "" && isPortName(name) {
			names[entry.guid] = name
		}
	}
	return names
}

// isPortName reports whether a comment has the form of a port's name, such as "gpu01" or "gpu01 mlx5_0/2". The length
// is checked outside the regular expression, because one that counts to 253 takes 0.3 MB in every process, the daemon
// too.
func isPortName(comment string) bool {
	const longest = 253 + len(" ") + 64 + len("/255") // a host, an adapter and a port number
	return len(comment) <= longest && portName.MatchString(comment)
}
