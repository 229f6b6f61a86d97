package tomlfile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"ipoib-agent/internal/base/secret"
	"ipoib-agent/internal/base/text"
)

// Show formats a TOML value for an error message. A string or a number appears much as it was written, but safe to
// print and with possible secret keys hidden. A list, a table or a date is only described, as in "a list".
func Show(value any) string {
	switch v := value.(type) {
	case string:
		return secret.Quote(v)
	case int64, float64, bool:
		return secret.Hide(fmt.Sprint(v))
	case []any:
		return "a list"
	case *Table:
		return "a table"
	default:
		return "a date or time"
	}
}

// Scalar returns a string, a number or a boolean as text in lower case, so that 40 and "40" are read alike. For any
// other value it returns Show's description, such as "a list", which the caller then refuses like any wrong word.
func Scalar(value any) string {
	switch v := value.(type) {
	case string:
		return strings.ToLower(strings.TrimSpace(v))
	case int64, bool:
		return fmt.Sprint(v)
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64)
	default:
		return Show(v)
	}
}

// List returns the items of a list. Any other value is a list of one item.
func List(value any) []any {
	if items, isList := value.([]any); isList {
		return items
	}
	return []any{value}
}

// String returns a TOML string without its leading and trailing white space. Any other type of value is an error.
func String(value any) (string, error) {
	s, ok := value.(string)
	if !ok {
		return "", fmt.Errorf("%s is not text in quotes", Show(value))
	}
	return strings.TrimSpace(s), nil
}

// Bool parses a TOML value as true or false. It also accepts 1 and 0, yes and no, and on and off, in any letter case.
func Bool(value any) (bool, error) {
	switch Scalar(value) {
	case "true", "1", "yes", "on":
		return true, nil
	case "false", "0", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%s is not true or false (or 1 or 0)", Show(value))
}

// Whole parses a TOML integer, or a string that holds a decimal integer or a hexadecimal one with 0x. It refuses any
// other string with a leading zero, such as "010", which could be meant as decimal, hexadecimal or octal.
func Whole(value any) (n int64, ok bool) {
	s := Scalar(value)
	if digits, isHex := strings.CutPrefix(s, "0x"); isHex {
		n, err := strconv.ParseUint(digits, 16, 63)
		return int64(n), err == nil
	}
	n, err := strconv.ParseInt(s, 10, 64)
	return n, err == nil && (s == "0" || s[0] != '0')
}

// Integer returns a function that parses a TOML value as an integer, and refuses one outside the range least to most.
func Integer[T int | uint8 | uint32](least, most int) func(any) (T, error) {
	return func(value any) (T, error) {
		n, ok := Whole(value)
		if !ok || n < int64(least) || n > int64(most) {
			return 0, fmt.Errorf("%s is not a whole number from %d to %s", Show(value), least, text.Thousands(most))
		}
		return T(n), nil
	}
}

// OneOf returns a function that parses a TOML value, and accepts only the given words. There must be two or more words,
// all in lower case.
func OneOf[T ~string](words ...T) func(any) (T, error) {
	return func(value any) (T, error) {
		if word := T(Scalar(value)); slices.Contains(words, word) {
			return word, nil
		}
		var others []string
		last := len(words) - 1
		for _, word := range words[:last] {
			others = append(others, strconv.Quote(string(word)))
		}
		return "", fmt.Errorf("%s is not %s or %q", Show(value), strings.Join(others, ", "), words[last])
	}
}

// Duration returns a function that parses a TOML value as a duration, and refuses one outside the range least to most.
func Duration(least, most time.Duration) func(any) (time.Duration, error) {
	const secondsInDay = 86400
	return func(value any) (time.Duration, error) {
		s := strings.ReplaceAll(Scalar(value), " ", "")
		if n, err := strconv.ParseFloat(s, 64); err == nil && n > 0 && n <= secondsInDay {
			return 0, fmt.Errorf(`%s has no unit: write "%gs" for seconds, or "%[2]gm" for minutes`, Show(value), n)
		}
		d, err := time.ParseDuration(s)
		if err != nil || d < least || d > most {
			return 0, fmt.Errorf(`%s is not a duration from "%s" to "%s" (units: ms, s, m, h)`,
				Show(value), brief(least), brief(most))
		}
		return d, nil
	}
}

// brief formats a duration without its trailing zero units: "1h" for 1h0m0s, and "5m" for 5m0s.
func brief(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
