package query

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"

	"ipoib-agent/internal/base/source"
)

// ReadKey reads the SA's key, in hexadecimal with 0x, from a file. It refuses a file that gives any permission to group
// or others. No error shows anything of the file's content.
func ReadKey(path string) (uint64, error) {
	const longest = 4096
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a FIFO must not make us wait
	if err != nil {
		return 0, fmt.Errorf("sa.key_file: %w", err)
	}
	defer f.Close()
	info, err := f.Stat()
	switch {
	case err != nil:
		return 0, fmt.Errorf("sa.key_file: %w", err)
	case !info.Mode().IsRegular() || info.Size() > longest:
		return 0, fmt.Errorf("sa.key_file: %s is not a small plain file", path)
	case info.Mode().Perm()&0o077 != 0:
		return 0, fmt.Errorf("sa.key_file: others can read or change %s, so it is not used; "+
			"run `chmod 600 %[1]s`", path)
	}
	content, err := io.ReadAll(source.Text(f, 1))
	if err != nil {
		return 0, fmt.Errorf("sa.key_file: %w", err)
	}
	// The file may hold the whole line "sa_key 0x..." of opensm.conf, so remove the option's name.
	word := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(string(content))), "sa_key")
	digits, isHex := strings.CutPrefix(strings.TrimSpace(word), "0x")
	key, err := strconv.ParseUint(digits, 16, 64)
	if !isHex || err != nil || key == 0 {
		return 0, fmt.Errorf("sa.key_file: %s must hold only the sa_key of opensm.conf: "+
			"0x and up to 16 hexadecimal digits, not all 0", path)
	}
	return key, nil
}
