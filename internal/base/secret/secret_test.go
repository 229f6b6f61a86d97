package secret

import (
	"strings"
	"testing"
)

func TestHide(t *testing.T) {
	for input, want := range map[string]string{
		"sa_key 0x00c0ffee5ec7e701": "sa_key <hidden>",
		"SM_Key=0x1":                "SM_Key=<hidden>",
		`m_key = "17"`:              `m_key = "<hidden>"`,
		`"sa_key\t0x2a"`:            `"sa_key\t<hidden>"`,
		"0X5EC7E7":                  "<hidden>",
		"key0x5ec7_e701;":           "key<hidden>;",
		"00c0ffee5ec7e701":          "<hidden>",
		"c0ffee01, 6211559":         "<hidden>, <hidden>",
	} {
		if got := Hide(input); got != want {
			t.Errorf("%s: got %s, want %s", input, got, want)
		}
	}
	for _, harmless := range []string{
		"pkey 0x8001, qkey=0x0b1b", "gpu[001-064],node00017", "mtu=65520", "the limit of 200,000", "sa.key_file: 600",
	} {
		if got := Hide(harmless); got != harmless {
			t.Errorf("%s became %s", harmless, got)
		}
	}
}

func TestQuoteCutsNoKeyInHalf(t *testing.T) {
	for padding := range 70 {
		if got := Quote(strings.Repeat("-", padding) + "0x5ec7e7c0ffee\x1b"); strings.ContainsAny(got, "5\x1b") {
			t.Errorf("got %s", got)
		}
	}
}
