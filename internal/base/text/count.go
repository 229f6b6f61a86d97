package text

import (
	"fmt"
	"strconv"
)

// Count returns a number followed by the singular or the plural noun, as the number needs: "1 port", "2,000 ports".
func Count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return Thousands(n) + " " + many
}

// Thousands returns a number with a comma between its thousands.
func Thousands(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", Thousands(n/1000), n%1000)
}
