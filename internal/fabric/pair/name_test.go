package pair

import (
	"strings"
	"testing"
)

func TestParseName(t *testing.T) {
	for word, want := range map[string]string{
		" oss01\r":                "oss01",
		"0X0002C90300A1B2C3":      "0x0002c90300a1b2c3",
		"0002c90300a1b2c3":        "0x0002c90300a1b2c3",
		"0002:c903:00a1:b2c3":     "0x0002c90300a1b2c3",
		"00:02:c9:03:00:a1:b2:c3": "0x0002c90300a1b2c3",
		"::ffff:192.0.2.1":        "192.0.2.1",
		"gpu1:mlx5_0":             "gpu1:mlx5_0",
		"gpu1:mlx5_0/2":           "gpu1:mlx5_0/2",
		"fe80::1%ib0.8001":        "fe80::1%ib0.8001",
	} {
		if name, err := ParseName(word); err != nil || name.String() != want {
			t.Errorf("%q is %v, %v", word, name, err)
		}
	}
	for word, want := range map[string]string{
		"192.0.2.300":            "is not one host name",
		"192.0.2.010":            "is not one host name",
		"192.0.2.1/24":           "is not one host name",
		"0x0":                    "is not one host name",
		"0x0002c90300a1b2c3d":    "is not one host name",
		"gpu1:":                  "names no adapter",
		"gpu1:mlx5_0/0":          "port number",
		"gpu[1-2]:mlx5_0":        "is not one host name",
		"a,b":                    "is not one host name",
		"fe80::2:c903:a1:b2c3":   "if it is a GID, give 0x0002c90300a1b2c3",
		"fe80::1%\x1b":           `"\x1b" is not the name of an interface`,
		"ff02::1%ib0":            "is not the address of another host",
		"0.0.0.0":                "is not the address of another host",
		strings.Repeat("n", 300): "is not one host name",
	} {
		if _, err := ParseName(word); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v", word, err)
		}
	}
}
