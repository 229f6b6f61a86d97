package linux

import (
	"encoding/hex"
	"net/netip"
	"strconv"
	"strings"

	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

func parseText(s string) (string, error) {
	if s == "" {
		return "", strconv.ErrSyntax
	}
	return s, nil
}

// parseNumber reads decimal, or hexadecimal after 0x.
func parseNumber[T ~uint8 | ~uint16 | ~uint32](s string) (T, error) {
	n, err := strconv.ParseUint(s, 0, 32)
	if err == nil && uint64(T(n)) != n {
		err = strconv.ErrRange
	}
	return T(n), err
}

// A state is the parsed content of a sysfs file that gives a port's state as a number and a name, such as "4: ACTIVE".
type state struct {
	number uint8
	name   string
}

func parseState(s string) (state, error) {
	number, name, _ := strings.Cut(s, ":")
	n, err := parseNumber[uint8](number)
	return state{n, strings.TrimSpace(name)}, err
}

func parseGID(s string) (sa.GID, error) {
	addr, err := netip.ParseAddr(s)
	if err == nil && !addr.Is6() {
		err = strconv.ErrSyntax
	}
	return addr.As16(), err
}

// parseHardwareAddress returns the GID in the 20 bytes of an IPoIB address.
func parseHardwareAddress(s string) (sa.GID, error) {
	b, err := hex.DecodeString(strings.ReplaceAll(s, ":", ""))
	if err != nil || len(b) != 20 {
		return sa.GID{}, strconv.ErrSyntax
	}
	return sa.GID(b[4:]), nil
}

// parseLeading parses the number that comes before unit in s, and also returns the text after the unit. The number must
// be above 0 and below a million.
func parseLeading(s, unit string) (n float64, rest string, err error) {
	number, rest, found := strings.Cut(s, unit)
	n, err = strconv.ParseFloat(strings.TrimSpace(number), 64)
	if err != nil || !found || !(n > 0 && n < 1e6) {
		return 0, "", strconv.ErrSyntax
	}
	return n, rest, nil
}

type portRate struct {
	gbps float64
	link rate.Link
}

// parseRate parses a port's rate as sysfs gives it, such as "40 Gb/sec (4X QDR)". An unknown name of a speed is no
// error.
func parseRate(s string) (portRate, error) {
	gbps, rest, err := parseLeading(s, "Gb/sec")
	link, _ := rate.ParseLink(strings.Trim(rest, " ()"))
	return portRate{gbps, link}, err
}

// parseTransfers parses a PCIe link speed such as "8.0 GT/s PCIe", and returns the number of GT/s.
func parseTransfers(s string) (float64, error) {
	n, _, err := parseLeading(s, "GT/s")
	return n, err
}
