// Package hostlist reads and writes lists of hosts in Slurm's form, such as
// "gpu[001-064],login1".
package hostlist

import (
	"regexp"
	"strings"
)

// maxName is the length of the longest name in the DNS.
const maxName = 253

// IsName reports whether name is safe in a host list. Lists are pasted into
// shells, so a name has no character that a shell acts on, and does not look
// like a flag. To scontrol, ALL is every node of the cluster.
func IsName(name string) bool {
	for i, c := range name {
		alphanumeric := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
		if !alphanumeric && (i == 0 || !strings.ContainsRune("._-", c)) {
			return false
		}
	}
	return name != "" && len(name) <= maxName && !strings.EqualFold(name, "all")
}

// Key returns what two names of one host have in common: the part before the
// first dot, in lower case.
func Key(name string) string {
	short, _, _ := strings.Cut(name, ".")
	return strings.ToLower(short)
}

// fabricWord is what sites add to a host's name to name its IPoIB address.
var fabricWord = regexp.MustCompile(`^(ipo)?ib\d*-|[-_](ib|ipoib|opa|hsn)\d*$|(\d)ib\d*$`)

// Bare returns what oss01, OSS01-ib0 and oss01.example.org have in common.
func Bare(host string) string {
	key := Key(host)
	if !strings.Contains(key, "ib") && !strings.Contains(key, "opa") && !strings.Contains(key, "hsn") {
		return key // a fabric has thousands of names, and the pattern is slow
	}
	return fabricWord.ReplaceAllString(key, "$3")
}

var padding = regexp.MustCompile(`(\D)0+(\d)`)

// Likeness is the same for names that people confuse: gpu17, gpu017 and gpu017-ib.
func Likeness(host string) string { return padding.ReplaceAllString(Bare(host), "$1$2") }
