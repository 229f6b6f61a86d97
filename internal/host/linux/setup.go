package linux

import (
	"fmt"
	"path/filepath"
	"slices"

	"ipoib-agent/internal/host"
)

// profilePaths are where network managers keep the settings of an interface. The
// files are never opened, since they may hold passwords.
var profilePaths = []string{
	"etc/NetworkManager/system-connections/%s.nmconnection",
	"etc/sysconfig/network-scripts/ifcfg-%s",
	"etc/sysconfig/network/ifcfg-%s",
	"etc/network/interfaces.d/%s",
	"run/systemd/network/10-netplan-%s.network",
	"etc/systemd/network/%s.network",
}

// readSetup looks for clues to why no IPoIB interface or bond has an IP address in use, such as a waiting DHCP client.
// It returns the zero Setup if no interface has carrier.
func (h *Host) readSetup(interfaces []host.Interface, bonds []host.Bond) host.Setup {
	indexes := make(map[string]int)
	for _, i := range interfaces {
		if i.HasCarrier() {
			indexes[i.Name] = i.Index
		}
	}
	if len(indexes) == 0 {
		return host.Setup{}
	}
	for _, b := range bonds {
		indexes[b.Name] = b.Index
	}
	s := host.Setup{
		InContainers:   h.hasChildInContainer(interfaces),
		Profiles:       map[string]string{host.ClassicName: h.profileOf(host.ClassicName)},
		NetworkManager: h.exists(filepath.Join(h.root, "run/NetworkManager")),
	}
	// Without an IP address, a DHCP client can only hear its server through a packet socket. So an IPv4 packet socket
	// on an interface is taken to be a waiting DHCP client.
	listeners, _ := h.kernel.RawListeners()
	for name, index := range indexes {
		s.Profiles[name] = h.profileOf(name)
		if slices.Contains(listeners, index) {
			s.DHCP = append(s.DHCP, name)
		}
	}
	slices.Sort(s.DHCP)
	return s
}

func (h *Host) hasChildInContainer(interfaces []host.Interface) bool {
	contained, _ := h.kernel.ContainedLinks()
	for _, address := range contained {
		gid, err := parseHardwareAddress(address)
		if err == nil && slices.ContainsFunc(interfaces, func(i host.Interface) bool { return i.GUID == gid.GUID() }) {
			return true
		}
	}
	return false
}

func (h *Host) profileOf(name string) string {
	for _, pattern := range profilePaths {
		if path := filepath.Join(h.root, fmt.Sprintf(pattern, name)); h.exists(path) {
			return path
		}
	}
	return ""
}
