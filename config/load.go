package config

import (
	"io"
	"os"
	"strings"

	"ipoib-agent/internal/base/tomlfile"
)

const maxFileMiB = 1

// An InvalidError is the error for a configuration file whose TOML syntax is correct, but whose keys or values are not.
type InvalidError struct {
	Problems []string
	// Rest is the configuration that the file's valid keys give. It is good enough to find the socket of a running
	// daemon, but not to run a daemon.
	Rest *Config
}

func (e *InvalidError) Error() string { return strings.Join(e.Problems, "\n") }

// Load reads and checks a file. See Parse for its errors.
func Load(path string) (*Config, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return Parse(path, f)
}

// Parse reads and checks a configuration; name is the file's name in messages. If keys or values are wrong, the error
// is an *InvalidError with a line for each problem, which names the file, the line, the key and what is allowed. A TOML
// syntax error is returned alone, as a plain error.
func Parse(name string, r io.Reader) (*Config, error) {
	file, err := tomlfile.Read(name, r, maxFileMiB)
	if err != nil {
		return nil, err
	}
	c := read(file)
	if problems := file.Problems(); problems != nil {
		return nil, &InvalidError{Problems: append(problems, c.Warnings...), Rest: c}
	}
	return c, nil
}
