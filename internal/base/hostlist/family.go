package hostlist

import (
	"strings"
	"unicode"
)

// Family returns what the names of like hosts have in common, which is all but their
// numbers. So gpu001 and gpu017 are of one family, and oss01 is of another.
func Family(host string) string {
	return strings.Join(strings.FieldsFunc(Key(host), unicode.IsDigit), "#")
}
