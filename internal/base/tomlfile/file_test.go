package tomlfile

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestEachProblemNamesItsLine(t *testing.T) {
	const content = `# a = 1
text = """
[x]
b = \""" 2"""
list = [
  ["=", '[y]'],
  [2],
]
bad1 = 1
sub.bad2 = 2
inline = [{n = 1},
          {n = "x"}]

[[entry]] # = [
[[entry]]
n = 1
[[entry]]

"n" = -1
N = 2
`
	for _, content := range []string{content, "\ufeff" + strings.ReplaceAll(content, "\n", "\r\n")} {
		file, err := Read("f", strings.NewReader(content), 1)
		if err != nil {
			t.Fatal(err)
		}
		var inline, entries []*Table
		anything := func(any) error { return nil }
		file.Top.Apply(Keys{
			"text": anything, "list": anything, "sub": Subtable("sub", Keys{"z": anything}),
			"inline": Entries(&inline, "inline", 9), "entry": Entries(&entries, "entry", 9),
		})
		for _, entry := range append(inline, entries...) {
			entry.Apply(Keys{"n": Into(new(int), Integer[int](0, 9))})
			if !entry.Has("n") {
				entry.Problemf("", "has no n")
			}
		}
		want := []string{
			"f: line 9: bad1: unknown key; allowed here are entry, inline, list, sub, text",
			"f: line 10: sub.bad2: unknown key; allowed here are z",
			`f: line 12: [[inline]] 2: n: "x" is not a whole number from 0 to 9`,
			"f: line 14: [[entry]] 1: has no n",
			"f: line 19: [[entry]] 3: n: -1 is not a whole number from 0 to 9",
			"f: line 20: [[entry]] 3: n: is given twice, in different letter case; keep one",
		}
		if diff := cmp.Diff(want, file.Problems()); diff != "" {
			t.Error(diff)
		}
	}
}
