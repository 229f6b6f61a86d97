package config

import (
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"ipoib-agent/internal/base/secret"
	"ipoib-agent/internal/base/tomlfile"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
)

// minimumRate returns the Setter of min_group_rate. Numbers mean what they do in Mellanox's Windows driver (WinOF): 0
// is "not set", and 2 is 2.5 Gb/s. Both 0 and a number that is not a valid rate give the default rate. The invalid
// number is no error, but leaves a warning in p.InvalidMin.
func minimumRate(p *mcast.Policy) tomlfile.Setter {
	return func(value any) error {
		p.MinRate = rate.Default
		p.InvalidMin = ""
		p.Written.MinRate = false

		word := tomlfile.Scalar(value)
		switch word {
		case "0":
			return nil
		case "2":
			word = "2.5"
		}
		minimum, err := rate.Parse(word)
		if _, isNumber := errors.AsType[*rate.NoSuchRateError](err); isNumber {
			p.InvalidMin = secret.Hide(err.Error())
			return nil
		}
		if err != nil {
			return fmt.Errorf(`%s is not a rate: write Gb/s (40, "100G") or a link ("EDR", "4xQDR"); `+
				"if both, they must agree", tomlfile.Show(value))
		}
		p.MinRate = minimum
		p.Written.MinRate = true
		return nil
	}
}

// plainString reads a TOML string, but refuses one that looks like a secret key of the fabric, such as the SA's. No
// setting has such a value, and later messages would print the secret as the name of a file or a device.
func plainString(value any) (string, error) {
	s, err := tomlfile.String(value)
	if secret.Is(s) {
		return "", errors.New("this looks like one of the fabric's keys, which does not belong in this file")
	}
	return s, err
}

func deviceName(value any) (string, error) {
	name, err := plainString(value)
	if err != nil || name == "" || strings.ContainsAny(name, `*?[/:, `) {
		return "", fmt.Errorf(`%s is not the name of one device, such as "mlx5_0"; leave the key out for all`,
			tomlfile.Show(value))
	}
	return name, nil
}

// warningCodes returns the Setter of a list of warning codes to ignore. It adds them to the set ignored, so that a
// [[group]] also ignores the codes that the top of the file lists.
func warningCodes(ignored *mcast.WarningSet) tomlfile.Setter {
	return func(value any) error {
		var names []string
		for _, code := range mcast.WarningCodes() {
			names = append(names, string(code))
		}
		for _, item := range tomlfile.List(value) {
			name := tomlfile.Scalar(item)
			if slices.Contains(names, name) {
				*ignored = ignored.With(mcast.WarningCode(name))
				continue
			}
			if near := tomlfile.Nearest(name, names); near != "" {
				return fmt.Errorf("%s is not a warning; did you mean %s?", tomlfile.Show(item), near)
			}
			return fmt.Errorf("%s is not a warning; these are: %s", tomlfile.Show(item), strings.Join(names, ", "))
		}
		return nil
	}
}

// wholePath returns a parser that accepts an absolute path, or "" for no file. Its error never shows the value,
// because people write the SA's secret key where the path of the key's file belongs.
func wholePath(example string) func(any) (string, error) {
	return func(value any) (string, error) {
		path, err := plainString(value)
		if err != nil || path != "" && !filepath.IsAbs(path) {
			return "", fmt.Errorf("must be the whole path of a file, such as %q", example)
		}
		return path, nil
	}
}

func socketPath(value any) (string, error) {
	const longest = 107 // the kernel's limit for the path of a socket
	path, err := plainString(value)
	if err != nil || len(path) > longest {
		return "", fmt.Errorf(`%s is not a path of at most %d bytes, or "" for none`, tomlfile.Show(value), longest)
	}
	return path, nil
}

func listenAddress(value any) (string, error) {
	address, err := plainString(value)
	if err == nil && address != "" {
		// If the address cannot be split, port is empty, and ParseUint returns an error for it.
		_, port, _ := net.SplitHostPort(address)
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return "", fmt.Errorf(`%s is not an address such as ":19315" or "127.0.0.1:19315", or "" for none`,
			tomlfile.Show(value))
	}
	return address, nil
}
