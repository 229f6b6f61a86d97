package linux

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
)

// A Kernel gives this package all its raw data about a machine: the contents of sysfs, and the network state. It does
// not interpret the data, so its answers can be saved to a file and judged again on another machine.
type Kernel interface {
	// ReadFile returns the contents of a file that holds one short line, such as a sysfs attribute.
	ReadFile(path string) (string, error)
	ReadDir(path string) ([]string, error)
	ReadLink(path string) (string, error)
	// Resolve follows every link in a path.
	Resolve(path string) (string, error)
	// SubModel returns the SMDL entry of a PCI function's vpd file, or "" if it has none.
	// The rest of that file is left out, since it has the card's serial number.
	SubModel(path string) (string, error)

	// The methods below read the network state of a running kernel, which a copy of sysfs does not have.

	Addresses() ([]Address, error)
	Link(index int) (LinkInfo, error)
	// Route returns the index of the interface through which a packet with these source and destination addresses would
	// leave, or 0 for a multipath route. vrf is the index of the VRF device in which to look, or 0 for none.
	Route(from, to netip.Addr, vrf int) (int, error)
	NeighbourTable(ipv6 bool) (host.NeighbourTable, error)
	// FixedNeighbours counts the entries of the kernel's neighbour table that never expire.
	FixedNeighbours(ipv6 bool) (int, error)
	// Peers counts, for each interface index, the neighbour table's entries that answer and those that do not.
	Peers() (map[int]mcast.Peers, error)
	// StalledPackets watches an interface's send queues for up to a second. It returns how
	// many packets wait in a queue that has sent nothing in that time.
	StalledPackets(index int) (int, error)
	// RawListeners returns the indexes of the interfaces to which a packet socket (AF_PACKET) for IPv4 is bound. A DHCP
	// client opens such a socket while it has no address.
	RawListeners() ([]int, error)
	// ContainedLinks returns the hardware addresses of the IPoIB interfaces that are up in other network namespaces.
	ContainedLinks() ([]string, error)
}

// An Address is one IP address of an interface.
type Address struct {
	Index  int          `json:"ifindex"`
	Prefix netip.Prefix `json:"address"`
	Flags  int          `json:"flags"` // the kernel's IFA_F_* flags
}

// LinkInfo holds the attributes of an interface that are read through netlink: its IPoIB mode and its master's index.
type LinkInfo struct {
	Mode   string `json:"mode,omitempty"`
	Master int    `json:"master,omitempty"`
}

var errHangs = errors.New("the read hangs")

// running implements Kernel with system calls and netlink requests to the kernel on which this process runs.
type running struct {
	patience time.Duration // how long a call into the kernel may take before it is given up

	mu      sync.Mutex
	hanging map[string]bool // the calls that were given up and have not returned
}

// RunningKernel returns the kernel that this process runs on.
func RunningKernel() Kernel {
	return &running{patience: 2 * time.Second, hanging: make(map[string]bool)}
}

// ReadFile reads up to 256 bytes of a file. It avoids os.ReadFile, which takes nine system calls where three are
// enough.
func (k *running) ReadFile(path string) (string, error) {
	return withPatience(k, path, func() (string, error) {
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return "", err
		}
		defer unix.Close(fd)
		var buf [256]byte
		n, err := unix.Read(fd, buf[:])
		if err != nil {
			return "", err
		}
		return string(buf[:n]), nil
	})
}

func (*running) ReadDir(path string) ([]string, error) {
	entries, err := os.ReadDir(path)
	return namesOf(entries), err
}

func namesOf(entries []fs.DirEntry) []string {
	names := make([]string, len(entries))
	for n, entry := range entries {
		names[n] = entry.Name()
	}
	return names
}

func (*running) ReadLink(path string) (string, error) { return os.Readlink(path) }

func (*running) Resolve(path string) (string, error) { return filepath.EvalSymlinks(path) }

var subModelEntry = regexp.MustCompile(`SMDL=(\w+)`)

func (k *running) SubModel(path string) (string, error) {
	vpd, err := withPatience(k, path, func() ([]byte, error) { return os.ReadFile(path) })
	if entry := subModelEntry.FindSubmatch(vpd); entry != nil {
		return string(entry[1]), nil
	}
	return "", err
}

// withPatience runs call, and returns an error if it takes longer than k.patience. A call that waits for dead firmware
// never returns and cannot be interrupted, so its goroutine is abandoned. While that call hangs, other calls with the
// same key fail at once.
func withPatience[T any](k *running, key string, call func() (T, error)) (none T, _ error) {
	k.mu.Lock()
	hanging := k.hanging[key]
	k.mu.Unlock()
	if hanging {
		return none, errHangs
	}

	var result T
	var err error
	done := make(chan struct{})
	go func() {
		result, err = call()
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.hanging, key)
		close(done)
	}()
	timer := time.NewTimer(k.patience)
	defer timer.Stop()
	select {
	case <-done:
		return result, err
	case <-timer.C:
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	select {
	case <-done:
		return result, err
	default:
		k.hanging[key] = true
		return none, errHangs
	}
}
