package pair

import (
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A Name is the source or the target as the user gave it on the command line. At most one of Host, GUID and Address is
// set. The zero Name means this host.
type Name struct {
	Host    string
	Adapter string // if not empty, the name means only this adapter of Host
	Number  int    // if not 0, the name means only this port of Adapter

	GUID    sa.GUID
	Address netip.Addr
}

var (
	// guidForms are the ways in which ibstat, sysfs and `ip link` write a GUID.
	guidForms = regexp.MustCompile(`(?i)^(0x[0-9a-f]{1,16}|[0-9a-f]{16}|` +
		`([0-9a-f]{4}:){3}[0-9a-f]{4}|([0-9a-f]{2}:){7}[0-9a-f]{2})$`)
	likeANumber = regexp.MustCompile(`(?i)^([0-9.]+|0x.*)$`)
)

// ParseName reads HOST, HOST:ADAPTER, HOST:ADAPTER/PORT, a GUID or an IP address.
func ParseName(word string) (Name, error) {
	word = strings.TrimSpace(word)
	if guidForms.MatchString(word) {
		digits := strings.NewReplacer("0x", "", ":", "").Replace(strings.ToLower(word))
		if guid, _ := strconv.ParseUint(digits, 16, 64); guid != 0 {
			return Name{GUID: sa.GUID(guid)}, nil
		}
	}
	if address, err := netip.ParseAddr(word); err == nil {
		return nameOfAddress(address.Unmap())
	}
	host, _, _ := strings.Cut(word, ":")
	if !hostlist.IsName(host) || likeANumber.MatchString(host) {
		return Name{}, fmt.Errorf("%.60q is not one host name, a GUID such as 0x0002c90300a1b2c3, or an IP address", word)
	}
	selector, err := expectfile.ParseSelector(word)
	if err != nil {
		return Name{}, err
	}
	return Name{Host: host, Adapter: selector.Adapter, Number: selector.Number}, nil
}

func nameOfAddress(address netip.Addr) (Name, error) {
	switch {
	case address.IsMulticast() || address.IsUnspecified() || address.IsLoopback():
		return Name{}, fmt.Errorf("%v is not the address of another host", address)
	case address.Is6() && address.IsLinkLocalUnicast() && address.Zone() == "":
		guid := sa.GID(address.As16()).GUID()
		return Name{}, fmt.Errorf("%v needs its interface, as in %[1]v%%ib0; or if it is a GID, give %v", address, guid)
	case address.Zone() != "" && !hostlist.IsName(address.Zone()):
		return Name{}, fmt.Errorf("%.60q is not the name of an interface", address.Zone())
	}
	return Name{Address: address}, nil
}

// IsThisHost reports whether n is the zero Name, which means the host that runs the command.
func (n Name) IsThisHost() bool { return n == Name{} }

// Fits reports whether a port matches the name's Adapter and Number, where those are set. It does not compare the host.
func (n Name) Fits(port *subnet.Port) bool { return n.selector().Fits(port.Adapter(), port.Number) }

func (n Name) selector() expectfile.Selector {
	return expectfile.Selector{Adapter: n.Adapter, Number: n.Number}
}

func (n Name) String() string {
	switch {
	case n.Host != "":
		return n.selector().Of(n.Host)
	case n.GUID != 0:
		return n.GUID.String()
	case n.Address.IsValid():
		return n.Address.String()
	}
	return "this host"
}

// PortsNamed returns the ports of the named hosts. For each name that no port matches exactly, it compares again, with
// a suffix such as "-ib" removed from both that name and the names on the fabric.
func PortsNamed(m *subnet.Model, hosts []string) []*subnet.Port {
	var ports []*subnet.Port
	for _, host := range hosts {
		if exact := m.PortsOf(host); exact != nil {
			ports = append(ports, exact...)
			continue
		}
		wanted := hostlist.Bare(host)
		for _, port := range m.Ports {
			named, _, _ := strings.Cut(port.Node, " ")
			if hostlist.Bare(named) == wanted && subnet.HostOf(port.Node) != "" {
				ports = append(ports, port)
			}
		}
	}
	return ports
}
