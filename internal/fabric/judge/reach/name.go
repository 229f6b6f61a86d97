package reach

import (
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A Name is how one end was given: one of its fields is set. The zero Name is this host.
type Name struct {
	Host    string
	GUID    sa.GUID
	Address netip.Addr
}

var (
	// As ibstat, sysfs and `ip link` write one.
	guidForms   = regexp.MustCompile(`(?i)^(0x[0-9a-f]{1,16}|[0-9a-f]{16}|([0-9a-f]{4}:){3}[0-9a-f]{4}|([0-9a-f]{2}:){7}[0-9a-f]{2})$`)
	likeANumber = regexp.MustCompile(`(?i)^([0-9.]+|0x.*)$`)
)

// ParseName reads a host name, a GUID or an IP address.
func ParseName(word string) (Name, error) {
	word = strings.TrimSpace(word)
	if guidForms.MatchString(word) {
		digits := strings.NewReplacer("0x", "", ":", "").Replace(strings.ToLower(word))
		if guid, _ := strconv.ParseUint(digits, 16, 64); guid != 0 {
			return Name{GUID: sa.GUID(guid)}, nil
		}
	}
	address, err := netip.ParseAddr(word)
	switch address = address.Unmap(); {
	case err != nil && hostlist.IsName(word) && !likeANumber.MatchString(word):
		return Name{Host: word}, nil
	case err != nil:
		return Name{}, fmt.Errorf("%.60q is not one host name, a GUID such as 0x0002c90300a1b2c3, or an IP address", word)
	case address.IsMulticast() || address.IsUnspecified() || address.IsLoopback():
		return Name{}, fmt.Errorf("%v is not the address of another host", address)
	case address.Is6() && address.IsLinkLocalUnicast() && address.Zone() == "":
		return Name{}, fmt.Errorf("%v needs its interface, as in %[1]v%%ib0; or if it is a GID, give %v", address, sa.GID(address.As16()).GUID())
	case address.Zone() != "" && !hostlist.IsName(address.Zone()):
		return Name{}, fmt.Errorf("%.60q is not the name of an interface", address.Zone())
	}
	return Name{Address: address}, nil
}

func (n Name) isThisHost() bool { return n == Name{} }

func (n Name) String() string {
	switch {
	case n.Host != "":
		return n.Host
	case n.GUID != 0:
		return n.GUID.String()
	case n.Address.IsValid():
		return n.Address.String()
	}
	return "this host"
}

// portsNamed returns the ports of the hosts of some names. A name as it is comes before its bare form.
func portsNamed(x *subnet.Model, hosts []string) (ports []*subnet.Port) {
	for _, host := range hosts {
		if exact := x.PortsOf(host); exact != nil {
			ports = append(ports, exact...)
			continue
		}
		wanted := hostlist.Bare(host)
		for _, port := range x.Ports {
			if named, _, _ := strings.Cut(port.Node, " "); hostlist.Bare(named) == wanted && subnet.HostOf(port.Node) != "" {
				ports = append(ports, port)
			}
		}
	}
	return ports
}
