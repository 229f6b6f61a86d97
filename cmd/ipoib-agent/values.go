package main

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// The functions in this file parse the values of flags that several commands share.

// parseRateOrCode parses a rate that is written in Gb/s ("40"), as a link's width and speed ("4X QDR"), or as an
// InfiniBand rate code ("rate=7").
func parseRateOrCode(s string) (rate.Rate, error) {
	digits, isCode := strings.CutPrefix(strings.ToLower(strings.ReplaceAll(s, " ", "")), "rate=")
	if !isCode {
		return rate.Parse(s)
	}
	if code, err := strconv.ParseUint(digits, 0, 8); err == nil && rate.Rate(code).Known() {
		return rate.Rate(code), nil
	}
	return 0, fmt.Errorf("%q is not a rate code; `ipoib-agent rates` lists them", digits)
}

// parseMTU reads the MTU of a group, in bytes.
func parseMTU(s string) (sa.MTU, error) {
	// The error can be ignored: text that is no number gives 0, which is refused below as no MTU.
	n, _ := strconv.Atoi(strings.TrimSpace(s))
	if mtu, ok := sa.MTUFromBytes(n); ok {
		return mtu, nil
	}
	return 0, fmt.Errorf("%q is not 256, 512, 1024, 2048 or 4096%s", s, ipoib.MTUAdvice(n))
}

// parseSL reads a service level.
func parseSL(s string) (*uint8, error) {
	n, err := strconv.ParseUint(strings.TrimSpace(s), 10, 4)
	if err != nil {
		return nil, fmt.Errorf("%q is not a service level from 0 to 15", s)
	}
	return new(uint8(n)), nil
}

// parseFlag parses the text of a flag into value, unless the flag is not set.
func parseFlag[T any](name, text string, parse func(string) (T, error), value *T) (err error) {
	if text == "" {
		return nil
	}
	if *value, err = parse(text); err != nil {
		return fmt.Errorf("--%s: %w", name, err)
	}
	return nil
}

// parseFile parses the file that a flag names, where "-" is standard input.
func parseFile[T any](path string, stdin io.Reader, parse func(name string, r io.Reader) (T, error)) (none T, _ error) {
	if path == "-" {
		return parse("standard input", stdin)
	}
	f, err := os.Open(path)
	if err != nil {
		return none, err
	}
	defer f.Close()
	return parse(path, f)
}
