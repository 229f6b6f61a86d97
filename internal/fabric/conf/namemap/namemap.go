// Package namemap reads and writes the node name map of infiniband-diags. Each line of
// that file has the GUID of a node and a name, which replaces the node's description:
//
//	0x0002c90300a1b2c2 "gpu001 mlx5_0"
package namemap

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"

	"ipoib-agent/internal/base/source"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/sa"
)

// These are the limits of a node name map. A subnet has fewer than 49,152 nodes, but maxEntries is higher because a
// site may keep one map for several subnets.
const (
	maxMiB     = 32
	maxEntries = 200_000
	// maxName limits a node's name, in bytes. It has room for the longest host name and an adapter's name after it.
	maxName = 320
)

// A Map is a parsed node name map: it maps the GUIDs of nodes to their names. The names are safe to print.
type Map map[sa.GUID]string

// Load reads a file. An empty path gives an empty Map.
func Load(path string) (Map, error) {
	if path == "" {
		return nil, nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return Parse(path, f)
}

// Parse reads a node name map from r; name is the file's name in errors. It stops at the first bad line, and it refuses
// two different names for one GUID.
func Parse(name string, r io.Reader) (Map, error) {
	names := Map{}
	lines := map[sa.GUID]int{}
	scanner := source.NewScanner(name, source.Text(r, maxMiB))
	err := scanner.Each(func(line string) error {
		guid, node, err := parseLine(line)
		if err != nil || node == "" {
			return err
		}
		if earlier, found := names[guid]; found && earlier != node {
			return fmt.Errorf("this GUID already has the name %q, from line %d", earlier, lines[guid])
		}
		names[guid] = node
		lines[guid] = scanner.Line()
		if len(names) > maxEntries {
			return source.TooMany("names", maxEntries)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return names, nil
}

// parseLine returns the GUID and the name on one line of a map. The name is "" if the line has none. As in
// infiniband-diags, a # begins a comment even between quotes, and a name needs no quotes.
func parseLine(line string) (sa.GUID, string, error) {
	line, _, _ = strings.Cut(line, "#")
	line = strings.TrimSpace(line)
	if line == "" {
		return 0, "", nil
	}
	word := strings.Fields(line)[0]
	guid, ok := parseGUID(word)
	if !ok {
		// The error does not show the line, because the user may have given the wrong file, which may hold a secret.
		return 0, "", errors.New("the line does not start with a GUID, which is 0x and 16 hexadecimal digits")
	}
	name := strings.TrimLeftFunc(line[len(word):], unicode.IsSpace)
	if strings.IndexAny(name, "'“”‘’") == 0 {
		return 0, "", errors.New(`put the name in straight double quotes (")`)
	}
	name, _, _ = strings.Cut(strings.TrimPrefix(name, `"`), `"`)
	name = strings.Join(strings.Fields(name), " ")
	if len(name) > maxName {
		return 0, "", fmt.Errorf("the name has %w", source.TooMany("characters", maxName))
	}
	return guid, text.Clean(name), nil
}

// parseGUID reads a hexadecimal GUID with 0x, or a decimal one. It refuses a number that starts with 0 but not with
// 0x: infiniband-diags would read that as octal, which nobody intends.
func parseGUID(word string) (sa.GUID, bool) {
	digits, isHex := strings.CutPrefix(strings.ToLower(word), "0x")
	base := 10
	if isHex {
		base = 16
	}
	n, err := strconv.ParseUint(digits, base, 64)
	return sa.GUID(n), err == nil && n != 0 && (isHex || word[0] != '0')
}
