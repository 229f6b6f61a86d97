package config

import (
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// show returns a value as the user wrote it, near enough, and safe to print.
func show(value any) string {
	switch v := value.(type) {
	case string:
		return fmt.Sprintf("%.60q", v)
	case int64, float64, bool:
		return fmt.Sprint(v)
	case []any:
		return "a list"
	case map[string]any, []map[string]any:
		return "a table"
	default:
		return "a date or time"
	}
}

// scalar returns a string, number or boolean as text, so that quotes that were
// not needed do no harm. For anything else it returns what nothing parses.
func scalar(value any) string {
	switch v := value.(type) {
	case string:
		return strings.ToLower(strings.TrimSpace(v))
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64)
	default:
		return show(v)
	}
}

func quoted(value any) (string, error) {
	s, ok := value.(string)
	if !ok {
		return "", fmt.Errorf("%s is not text in quotes", show(value))
	}
	return strings.TrimSpace(s), nil
}

func boolean(value any) (bool, error) {
	switch scalar(value) {
	case "true", "1", "yes", "on":
		return true, nil
	case "false", "0", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%s is not true or false (or 1 or 0)", show(value))
}

// whole reads decimal or 0x hexadecimal. A leading zero could mean either, or octal.
func whole(value any) (int64, bool) {
	s := scalar(value)
	if digits, isHex := strings.CutPrefix(s, "0x"); isHex {
		n, err := strconv.ParseUint(digits, 16, 63)
		return int64(n), err == nil
	}
	n, err := strconv.ParseInt(s, 10, 64)
	return n, err == nil && (s == "0" || s[0] != '0')
}

func integer[T int | uint8 | uint32](least, most int64) func(any) (T, error) {
	return func(value any) (T, error) {
		n, ok := whole(value)
		if !ok || n < least || n > most {
			return 0, fmt.Errorf("%s is not a whole number from %d to %d", show(value), least, most)
		}
		return T(n), nil
	}
}

func duration(least, most time.Duration) func(any) (time.Duration, error) {
	return func(value any) (time.Duration, error) {
		s := strings.ReplaceAll(scalar(value), " ", "")
		if n, err := strconv.ParseFloat(s, 64); err == nil && n > 0 && !math.IsInf(n, 0) {
			return 0, fmt.Errorf(`%s has no unit: write "%gs" for seconds, or "%[2]gm" for minutes`, show(value), n)
		}
		d, err := time.ParseDuration(s)
		if err != nil || d < least || d > most {
			return 0, fmt.Errorf(`%s is not a duration from "%s" to "%s" (units: ms, s, m, h)`, show(value), brief(least), brief(most))
		}
		return d, nil
	}
}

// brief turns 1h0m0s into 1h.
func brief(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}

// minimumRate keeps WinOF's meanings: 0 is the default, 2 is 2.5 Gb/s, and any
// other number that is no rate falls back to the default, here with the reason.
func minimumRate(value any) (r rate.Rate, invalid string, err error) {
	switch scalar(value) {
	case "0":
		return rate.Default, "", nil
	case "2":
		value = "2.5"
	}
	r, err = rate.Parse(scalar(value))
	if _, isNumber := errors.AsType[*rate.NoSuchRateError](err); isNumber {
		return rate.Default, err.Error(), nil
	}
	if err != nil {
		return rate.Default, "", fmt.Errorf(`%s is not a rate: write Gb/s (40, "100G") or a link ("EDR", "4xQDR"); if both, they must agree`, show(value))
	}
	return r, "", nil
}

func mtu(value any) (sa.MTU, error) {
	n, _ := whole(value)
	if m, ok := sa.MTUFromBytes(int(n)); ok {
		return m, nil
	}
	return 0, fmt.Errorf("%s is not 256, 512, 1024, 2048 or 4096%s", show(value), ipoib.MTUAdvice(int(n)))
}

// pkey refuses a number that may be hexadecimal without its 0x, as in "ib0.8001".
func (k *checker) pkey(value any) (sa.PKey, error) {
	n, ok := whole(value)
	_, isText := value.(string)
	switch {
	case isText && !strings.HasPrefix(scalar(value), "0x"):
		return 0, fmt.Errorf(`%s is ambiguous: write a P_Key in hexadecimal with 0x, as in "0x8001"`, show(value))
	case !ok || n < 0 || n > 0xffff || sa.PKey(n).Base() == 0:
		return 0, fmt.Errorf("%s is not a P_Key from 0x0001 to 0x7fff or 0x8001 to 0xffff", show(value))
	case !isText && 8000 <= n && n <= 9999 && !k.prefixed[n]:
		return 0, fmt.Errorf("%d is ambiguous: write 0x%[1]d if it is hexadecimal, as in interface names", n)
	}
	return sa.PKey(n).Full(), nil
}

func deviceName(value any) (string, error) {
	name, err := quoted(value)
	if err != nil || name == "" || strings.ContainsAny(name, `*?[/:, `) {
		return "", fmt.Errorf(`%s is not the name of one device, such as "mlx5_0"; leave the key out for all`, show(value))
	}
	return name, nil
}

func asList(value any) []any {
	if items, isList := value.([]any); isList {
		return items
	}
	return []any{value}
}

// warningCodes adds to the codes that are ignored already, so that a [[group]]
// keeps those of the whole file.
func warningCodes(ignored *mcast.WarningSet) func(any) error {
	return func(value any) error {
		var names []string
		for _, code := range mcast.WarningCodes() {
			names = append(names, string(code))
		}
		for _, item := range asList(value) {
			name := scalar(item)
			if slices.Contains(names, name) {
				*ignored = ignored.With(mcast.WarningCode(name))
			} else if near := nearest(name, names); near != "" {
				return fmt.Errorf("%s is not a warning; did you mean %s?", show(item), near)
			} else {
				return fmt.Errorf("%s is not a warning; these are: %s", show(item), strings.Join(names, ", "))
			}
		}
		return nil
	}
}

func socketPath(value any) (string, error) {
	const longest = 107 // sun_path, less its NUL
	s, err := quoted(value)
	if err != nil || len(s) > longest {
		return "", fmt.Errorf(`%s is not a path of at most %d bytes, or "" for none`, show(value), longest)
	}
	return s, nil
}

func listenAddress(value any) (string, error) {
	s, err := quoted(value)
	if err == nil && s != "" {
		_, port, _ := net.SplitHostPort(s) // on an error the port is empty, which fails next
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return "", fmt.Errorf(`%s is not an address such as ":19315" or "127.0.0.1:19315", or "" for none`, show(value))
	}
	return s, nil
}
