// Package ibtoml parses P_Keys, rates and MTUs in TOML files, so that they have the same syntax in every kind of file
// that the program reads.
package ibtoml

import (
	"fmt"
	"strings"

	"ipoib-agent/internal/base/tomlfile"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// PKey returns a function that parses a value of the TOML file as a P_Key, and sets its full-membership bit. The
// function refuses a number such as 8001, which may be hexadecimal without its 0x, copied from a name like "ib0.8001".
func PKey(file *tomlfile.File) func(any) (sa.PKey, error) {
	return func(value any) (sa.PKey, error) {
		n, ok := tomlfile.Whole(value)
		_, isText := value.(string)
		switch {
		case isText && !strings.HasPrefix(tomlfile.Scalar(value), "0x"):
			return 0, fmt.Errorf(`%s is ambiguous: write a P_Key in hexadecimal with 0x, as in "0x8001"`,
				tomlfile.Show(value))
		case !ok || n < 0 || n > 0xffff || sa.PKey(n).Base() == 0:
			return 0, fmt.Errorf("%s is not a P_Key from 0x0001 to 0x7fff or 0x8001 to 0xffff", tomlfile.Show(value))
		case !isText && 8000 <= n && n <= 9999 && !file.HasPrefix(n):
			return 0, fmt.Errorf("%d is ambiguous: write 0x%[1]d if it is hexadecimal, as in interface names", n)
		}
		return sa.PKey(n).Full(), nil
	}
}

// Rate parses a TOML value that is a rate in Gb/s, such as 200, or a kind of link, such as "HDR" or "4xEDR".
func Rate(value any) (rate.Rate, error) {
	r, err := rate.Parse(tomlfile.Scalar(value))
	if err != nil {
		return 0, fmt.Errorf(`%s is not a rate: write Gb/s (200, "100G") or a link ("HDR", "4xEDR"); `+
			"`ipoib-agent rates` lists them", tomlfile.Show(value))
	}
	return r, nil
}

// MTU parses a TOML value that is the MTU of a multicast group in bytes, such as 2048, and returns its MTU code.
func MTU(value any) (sa.MTU, error) {
	n, _ := tomlfile.Whole(value)
	if mtu, ok := sa.MTUFromBytes(int(n)); ok {
		return mtu, nil
	}
	return 0, fmt.Errorf("%s is not 256, 512, 1024, 2048 or 4096%s", tomlfile.Show(value), ipoib.MTUAdvice(int(n)))
}
