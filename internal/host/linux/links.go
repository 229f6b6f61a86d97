package linux

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net"

	"github.com/vishvananda/netlink"

	"ipoib-agent/sa"
)

// Links brings the IPoIB interfaces of this network namespace up and down. An interface is identified by its index and
// its port's GUID together, so that an index from a copied sysfs tree can never select some other interface. The
// methods return fs.ErrNotExist if there is no such interface.
type Links struct{}

// IsUp reports whether an interface is administratively up.
func (Links) IsUp(index int, guid sa.GUID) (bool, error) {
	link, err := findLink(index, guid)
	return err == nil && isUp(link), err
}

// SetUp sets one interface administratively up or down. Its child interfaces, which the driver changes along with it,
// are put back as they were.
func (Links) SetUp(index int, guid sa.GUID, up bool) error {
	link, err := findLink(index, guid)
	if err != nil {
		return err
	}
	before, err := netlink.LinkList()
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return err
	}
	if err := setUp(link, up); err != nil {
		return err
	}
	// The driver takes a parent's children down and up with it. Put each child back as it was.
	var failures []error
	for _, child := range before {
		attrs := child.Attrs()
		if attrs.ParentIndex == index && attrs.Index != index && isUp(child) != up {
			failures = append(failures, setUp(child, !up))
		}
	}
	return errors.Join(failures...)
}

func findLink(index int, guid sa.GUID) (netlink.Link, error) {
	notThere := fmt.Errorf("interface %d of port %s: %w", index, guid, fs.ErrNotExist)
	link, err := netlink.LinkByIndex(index)
	if _, gone := errors.AsType[netlink.LinkNotFoundError](err); gone {
		return nil, notThere
	}
	if err != nil {
		return nil, err
	}
	address := link.Attrs().HardwareAddr
	if len(address) != 20 || sa.GUID(binary.BigEndian.Uint64(address[12:])) != guid {
		return nil, notThere
	}
	return link, nil
}

func isUp(link netlink.Link) bool { return link.Attrs().Flags&net.FlagUp != 0 }

func setUp(link netlink.Link, up bool) error {
	if up {
		return netlink.LinkSetUp(link)
	}
	return netlink.LinkSetDown(link)
}
