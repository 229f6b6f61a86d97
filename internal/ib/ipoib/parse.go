package ipoib

import (
	"fmt"
	"strconv"
	"strings"

	"ipoib-agent/internal/base/secret"
	"ipoib-agent/sa"
)

// ParsePKey parses a P_Key in hexadecimal with 0x, and sets its full-membership bit. It refuses 0x0000 and 0x8000.
func ParsePKey(word string) (sa.PKey, error) {
	n, ok := parseHex(word, 16)
	if !ok || sa.PKey(n).Base() == 0 {
		return 0, fmt.Errorf("%s is not a P_Key: write it in hexadecimal with 0x, "+
			"from 0x0001 to 0x7fff or 0x8001 to 0xffff", secret.Quote(word))
	}
	return sa.PKey(n).Full(), nil
}

// ParseQKey parses a Q_Key in hexadecimal with 0x. It refuses 0, which cannot be set in OpenSM's partitions.conf.
func ParseQKey(word string) (uint32, error) {
	n, ok := parseHex(word, 32)
	if !ok || n == 0 {
		return 0, fmt.Errorf("%s is not a Q_Key for OpenSM: write it in hexadecimal with 0x, from 0x1 to 0xffffffff",
			secret.Quote(word))
	}
	return uint32(n), nil
}

// ParseGUID parses a GUID in hexadecimal with 0x. It refuses 0.
func ParseGUID(word string) (sa.GUID, error) {
	n, ok := parseHex(word, 64)
	if !ok || n == 0 {
		return 0, fmt.Errorf("%s is not a GUID, which is 0x and 16 hexadecimal digits", secret.Quote(word))
	}
	return sa.GUID(n), nil
}

// GUIDOf turns a GUID that a report or a stored file holds as a string back into a GUID. It returns 0 if the string is
// empty or is not a number. What a user types goes through [ParseGUID], which says what is wrong.
func GUIDOf(printed string) sa.GUID {
	n, err := strconv.ParseUint(printed, 0, 64)
	if err != nil {
		return 0
	}
	return sa.GUID(n)
}

// parseHex parses a hexadecimal number that fits in the given number of bits. It requires the prefix 0x, because a
// number such as 8001 could be decimal or hexadecimal.
func parseHex(word string, bits int) (uint64, bool) {
	digits, hasPrefix := strings.CutPrefix(strings.ToLower(strings.TrimSpace(word)), "0x")
	n, err := strconv.ParseUint(digits, 16, bits)
	return n, hasPrefix && err == nil
}
