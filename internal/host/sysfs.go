package host

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

var errHangs = errors.New("the read hangs")

// read returns a sysfs file without its newline. A read that goes to dead
// firmware never returns and cannot be interrupted, so it is left behind, and
// that file fails at once until the read comes back.
func (h *Linux) read(path string) (string, error) {
	h.mu.Lock()
	hanging := h.hanging[path]
	h.mu.Unlock()
	if hanging {
		return "", errHangs
	}

	var content string
	var err error
	done := make(chan struct{})
	go func() {
		content, err = readOnce(path)
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.hanging, path)
		close(done)
	}()
	timer := time.NewTimer(h.patience)
	defer timer.Stop()
	select {
	case <-done:
		return content, err
	case <-timer.C:
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	select {
	case <-done:
		return content, err
	default:
		h.hanging[path] = true
		return "", errHangs
	}
}

// readOnce takes three system calls where os.ReadFile takes nine, and is
// bounded: every value that we want is one short line.
func readOnce(path string) (string, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	var buf [128]byte
	n, err := unix.Read(fd, buf[:])
	if err != nil {
		return "", err
	}
	return strings.TrimSpace(string(buf[:n])), nil
}

// A folder reads the files of one sysfs folder, until the first that fails.
type folder struct {
	host *Linux
	path string
	err  error
}

// value reads and parses a file, or returns the zero value and sets f.err.
func value[T any](f *folder, name string, parse func(string) (T, error)) (v T) {
	if f.err != nil {
		return v
	}
	path := f.path + "/" + name
	content, err := f.host.read(path)
	if err == nil {
		parsed, bad := parse(content)
		if bad == nil {
			return parsed
		}
		err = fmt.Errorf("unexpected content %q", content)
	}
	f.err = &fs.PathError{Op: "cannot read", Path: path, Err: err}
	return v
}

// failure returns what went wrong, if anything, in words.
func (f *folder) failure() string {
	if f.err == nil {
		return ""
	}
	return f.err.Error()
}

func (f *folder) another() *folder { return &folder{host: f.host, path: f.path} }

func parseText(s string) (string, error) {
	if s == "" {
		return "", strconv.ErrSyntax
	}
	return s, nil
}

// parseNumber reads decimal, or hexadecimal after 0x.
func parseNumber[T ~uint8 | ~uint16 | ~uint32](s string) (T, error) {
	n, err := strconv.ParseUint(s, 0, 32)
	if err == nil && uint64(T(n)) != n {
		err = strconv.ErrRange
	}
	return T(n), err
}

// A state is a number with its name, as in "4: ACTIVE".
type state struct {
	number uint8
	name   string
}

func parseState(s string) (state, error) {
	number, name, _ := strings.Cut(s, ":")
	n, err := parseNumber[uint8](number)
	return state{n, strings.TrimSpace(name)}, err
}

func parseGID(s string) (sa.GID, error) {
	addr, err := netip.ParseAddr(s)
	if err == nil && !addr.Is6() {
		err = strconv.ErrSyntax
	}
	return addr.As16(), err
}

// parseHardwareAddress returns the GID in the 20 bytes of an IPoIB address.
func parseHardwareAddress(s string) (sa.GID, error) {
	b, err := hex.DecodeString(strings.ReplaceAll(s, ":", ""))
	if err != nil || len(b) != 20 {
		return sa.GID{}, strconv.ErrSyntax
	}
	return sa.GID(b[4:]), nil
}

// parseLeading reads the positive number that comes before a unit.
func parseLeading(s, unit string) (n float64, rest string, err error) {
	number, rest, found := strings.Cut(s, unit)
	n, err = strconv.ParseFloat(strings.TrimSpace(number), 64)
	if err != nil || !found || !(n > 0 && n < 1e6) {
		return 0, "", strconv.ErrSyntax
	}
	return n, rest, nil
}

type portRate struct {
	gbps float64
	link rate.Link
}

// parseRate reads "40 Gb/sec (4X QDR)". A link that is newer than we are is no error.
func parseRate(s string) (portRate, error) {
	gbps, rest, err := parseLeading(s, "Gb/sec")
	link, _ := rate.ParseLink(strings.Trim(rest, " ()"))
	return portRate{gbps, link}, err
}

// parseTransfers reads "8.0 GT/s PCIe".
func parseTransfers(s string) (float64, error) {
	n, _, err := parseLeading(s, "GT/s")
	return n, err
}
