package hostlist

import (
	"strings"
	"unicode"
)

// Family returns a host's short name with its numbers taken out, as a key for grouping hosts whose names differ only in
// their numbers. So gpu001 and gpu017 give the same result, and oss01 gives another.
func Family(host string) string {
	return strings.Join(strings.FieldsFunc(Key(host), unicode.IsDigit), "#")
}
