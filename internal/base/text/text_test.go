package text

import "testing"

func TestClean(t *testing.T) {
	for in, want := range map[string]string{
		"ib0 é 'x'":           "ib0 é 'x'",
		"a\x1b[2J\r\n\x7f":    `a\x1b[2J\r\n\x7f`,
		"\u009b31m\u202eevil": `\u009b31m\u202eevil`,
		"\x9b":                "\ufffd",
	} {
		if got := Clean(in); got != want {
			t.Errorf("Clean(%q) = %q, want %q", in, got, want)
		}
	}
}

func TestWrapKeepsCommandsWhole(t *testing.T) {
	got := Wrap("now run `ip link set ib0 up` and wait for it", "> ", "  ", 16)
	if want := "> now run\n  `ip link set ib0 up`\n  and wait for\n  it\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestBackquoteThatIsNeverClosedQuotesNothing(t *testing.T) {
	if got, want := Wrap("a `b c d", "", "", 4), "a `b\nc d\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
