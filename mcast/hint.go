package mcast

import (
	"fmt"

	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

const virtualHint = "a virtual function needs its GUIDs from the physical one " +
	"(`ip link set PF vf N node_guid GUID port_guid GUID state enable`, then rebind it), " +
	"and virtualization turned on in the SM (`virt_enabled 2`)"

func (s *situation) linkDownHint() string {
	switch port := &s.Port; {
	case port.Virtual:
		return "if the physical function is Active: " + virtualHint
	case port.PhysState == "Disabled":
		return fmt.Sprintf("the port is disabled: run `ibportstate -C %s -P %d -D 0 %[2]d enable`", port.Device, port.Number)
	case s.Interface.Name != "":
		return fmt.Sprintf("check the cable and the switch port; if the port is unused, run `ip link set %s down`", s.Interface.Name)
	default:
		return "check the cable and the switch port; if the port is unused, limit the [[group]] with device and port"
	}
}

// slowLinkHint tells a link that lost lanes from one that is merely slow.
func (s *situation) slowLinkHint() string {
	switch link := s.Port.Link; {
	case link.Width == 2 && link.Speed >= rate.HDR:
		return "the link trained at 2X: unless the cable is a splitter it lost 2 of 4 lanes, so reseat or replace it"
	case link.Width == 1 || link.Width == 2:
		return fmt.Sprintf("the link trained at %dX and so lost %d of 4 lanes: reseat or replace the cable", link.Width, 4-link.Width)
	default:
		return "see with `iblinkinfo` whether adapter, cable and switch port can go faster"
	}
}

func (s *situation) slowGroupHint() string {
	return "once `ipoib-agent plan` shows that it locks nobody out, " + s.changeLine(s.MinRate, s.Answer.Group.MTU)
}

func (s *situation) rejectedHint() string {
	hint := fmt.Sprintf("the subnet manager's log names the cause: look for GUID %s", s.Port.GID.GUID())
	const newestOfOldOpenSM rate.Rate = 22
	if s.Answer.Group == nil && !s.Bypass && s.MinRate > newestOfOldOpenSM {
		hint += fmt.Sprintf("; OpenSM 3.3.23 knows no rate above %s", newestOfOldOpenSM)
	}
	return hint
}

// meanwhile adds what can be said of the rate although the SA is out of reach.
func (s *situation) meanwhile() string {
	if s.Bypass || !s.Port.Rate().Below(s.MinRate) {
		return ""
	}
	return fmt.Sprintf(". Also, the port runs at %s, below min_group_rate of %s; %s", s.portRate(), s.MinRate, s.slowLinkHint())
}

// addLine says how to give this port the partition and its group. OpenSM merges
// rules of one P_Key and the first to name a rate decides, so at the end of the
// file the line is safe whether or not the partition is already there.
func (s *situation) addLine(r rate.Rate, mtu sa.MTU, membership string) string {
	if s.Port.OmniPath {
		return fmt.Sprintf("give port %s a virtual fabric with P_Key %s and a multicast group in opafm.xml", s.Port.GID.GUID(), s.PKey)
	}
	return fmt.Sprintf("add `%s` at the end of the SM's partitions.conf (rate=%d is %s) and send OpenSM SIGHUP",
		s.line(r, mtu, s.Port.GID.GUID().String()+"="+membership), r, r)
}

// changeLine says how to change a group that exists. While it has members,
// only a restart makes OpenSM take a new rate or MTU.
func (s *situation) changeLine(r rate.Rate, mtu sa.MTU) string {
	if s.Port.OmniPath {
		return fmt.Sprintf("set the multicast group to %s and %s in opafm.xml, and restart the SM", r, mtu)
	}
	members := s.Port.GID.GUID().String() + "=" + s.membership()
	if s.PKey == sa.DefaultPKey {
		members = "ALL=full" // as it is while there is no partitions.conf
	}
	return fmt.Sprintf("change the partition in the SM's partitions.conf to `%s` (rate=%d is %s; keep its own name and members) and restart the SM",
		s.line(r, mtu, members), r, r)
}

func (s *situation) line(r rate.Rate, mtu sa.MTU, members string) string {
	name := fmt.Sprintf("Net%04x=%s", uint16(s.PKey), s.PKey)
	if s.PKey == sa.DefaultPKey {
		name = "Default=0x7fff"
	}
	return fmt.Sprintf("%s,ipoib,rate=%d,mtu=%d : %s;", name, r, mtu, members)
}

func (s *situation) membership() string {
	if s.fullMember() {
		return "full"
	}
	return "limited"
}

func (s *situation) managerName() string {
	if s.Port.OmniPath {
		return "opafm, or the one in a switch"
	}
	return "opensm, or the one in a switch"
}
