package text

import (
	"fmt"
	"strings"
)

// List joins names with commas. If there are more than most, it shows the first most-1 and counts the rest, as in
// "a, b and 5 more".
func List(names []string, most int) string {
	if len(names) > most {
		return fmt.Sprintf("%s and %s more", strings.Join(names[:most-1], ", "), Thousands(len(names)-most+1))
	}
	return strings.Join(names, ", ")
}

// Unlisted returns the last line of a list that was cut short: it says that n more rows are in the output of --json.
func Unlisted(n int) string { return "and " + Thousands(n) + " more, which --json lists" }
