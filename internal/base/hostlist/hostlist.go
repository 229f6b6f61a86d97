// Package hostlist reads and writes lists of hosts in Slurm's form, such as
// "gpu[001-064],login1".
package hostlist

import (
	"regexp"
	"strings"
)

// maxName is the length of the longest name in the DNS.
const maxName = 253

// IsName reports whether name is safe in a host list. Lists are pasted into shells, so a name must have no character
// that a shell acts on, and must not look like a flag. The name ALL is refused too, because Slurm's scontrol takes it
// to mean every node of the cluster.
func IsName(name string) bool {
	for i, c := range name {
		alphanumeric := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
		if !alphanumeric && (i == 0 || !strings.ContainsRune("._-", c)) {
			return false
		}
	}
	return name != "" && len(name) <= maxName && !strings.EqualFold(name, "all")
}

// Key returns the form in which host names are compared: the part before the first dot, in lower case.
func Key(name string) string {
	short, _, _ := strings.Cut(name, ".")
	return strings.ToLower(short)
}

// fabricWord matches the prefix or suffix, such as "-ib0", that sites add to a host's name to name its IPoIB address.
var fabricWord = regexp.MustCompile(`^(ipo)?ib\d*-|[-_](ib|ipoib|opa|hsn)\d*$|(\d)ib\d*$`)

// Bare returns a host name in lower case, without its domain and without a prefix or suffix, such as "-ib0" or "-opa",
// that marks the name of the host's address on the fabric. So oss01, OSS01-ib0 and oss01.example.org all give "oss01".
func Bare(host string) string {
	key := Key(host)
	if !strings.Contains(key, "ib") && !strings.Contains(key, "opa") && !strings.Contains(key, "hsn") {
		// Skip the slow regular expression when it cannot match, since a fabric has thousands of names.
		return key
	}
	return fabricWord.ReplaceAllString(key, "$3")
}

var padding = regexp.MustCompile(`(\D)0+(\d)`)

// Likeness returns a key for finding host names that people confuse. It is Bare's result without the leading zeros of
// numbers, so gpu17, gpu017 and gpu017-ib give the same key.
func Likeness(host string) string { return padding.ReplaceAllString(Bare(host), "$1$2") }
