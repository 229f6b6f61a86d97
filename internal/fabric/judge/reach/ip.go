package reach

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/fabric/subnet"
	hostverdict "ipoib-agent/internal/host/verdict"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/mcast"
)

// withIP checks each layer from this host to an IP address, from the route to a full-size ping, and adds the steps to
// the report. It returns the step that decides the verdict.
func (j *judge) withIP() Step {
	ip := j.IP
	j.report.To.Address = ip.Address.String()
	j.report.Pinged = ip.Small.Sent > 0
	if route := j.show(j.route()); route.Reason != mcast.OK {
		return route
	}
	own, isOwnFault := j.senderFault()
	if isOwnFault {
		j.show(own)
	}
	neighbour := j.show(j.neighbour())
	if neighbour.Reason == WrongNeighbour {
		return neighbour
	}
	fabric := j.fabricOrOwnEnd()
	if ip.PeerUses != 0 && !ip.Small.Answered {
		j.notef("the peer has joined the group of %v. "+
			"If it has %v there, one of the two interfaces is on the wrong P_Key",
			ip.PeerUses, ip.NextHop())
	}
	switch {
	case fabric.failed() && !ip.Small.Answered:
		return fabric
	case isOwnFault:
		return own
	case neighbour.Reason != mcast.OK:
		return j.withFabric(neighbour, fabric)
	}
	if small := j.show(j.smallPing()); small.Reason != mcast.OK {
		return small
	}
	large := j.show(j.largePing())
	if large.Reason == mcast.OK && fabric.failed() {
		// Pings work although the SA's records show a fault. The kernel keeps using its cached neighbour and path
		// until it has to resolve them again, so the user is warned.
		j.report.Findings = slices.Insert(j.report.Findings, 0, finding.Finding{
			Code:     string(fabric.Reason),
			Severity: finding.Warning,
			Message:  fabric.Message + ", so that may not last",
			Hint:     fabric.hint,
		})
	}
	return large
}

// withFabric takes the step for a neighbour that does not answer. If that step failed, it adds to its message either
// why the SA's records leave the case open, or that they show both ports in the broadcast group and with a path.
func (j *judge) withFabric(neighbour, fabric Step) Step {
	switch {
	case !neighbour.failed():
	case fabric.Reason == Unknown:
		neighbour.Message += ", and " + fabric.Message
		if fabric.hint != "" {
			neighbour.hint += ". To learn more, " + fabric.hint
		}
	case j.IP.Small.Refusal == nil && !j.IP.Sender.NoCarrier:
		neighbour.Message += ", though both are in the group and have a path"
	}
	return neighbour
}

// fabricOrOwnEnd checks the ports, partition, group and path by the SA's records, as onFabric does, and returns the
// deciding step. But if the peer's port was not found, it first checks whether this host's own port is in the partition
// and the broadcast group, since a fault there explains the failure anyway.
func (j *judge) fabricOrOwnEnd() Step {
	if len(j.Source.Ports) == 0 || len(j.Target.Ports) > 0 {
		return j.onFabric()
	}
	own := j.Source.Ports[0]
	unknownPeer := &pair.Port{Port: new(subnet.Port)}
	x := j.exam(&pair.Partition{PKey: j.PKey}, &pair.Pair{From: own, To: unknownPeer})
	if x.standing(own).Member == subnet.No {
		return j.show(x.notAMember(own))
	}
	if step, broken := x.groupFault(own); broken {
		return j.show(step)
	}
	return j.onFabric()
}

func (j *judge) cannotPing(layer Layer) Step {
	step := undecided(layer, "cannot send pings: %s", text.Clean(j.IP.Failure.Error()))
	if errors.Is(j.IP.Failure, fs.ErrPermission) {
		return step.advise("run as root")
	}
	return step
}

// refused returns the step for a ping that this host's own kernel refused to send.
func (j *judge) refused(layer Layer, reason mcast.Reason, refusal error) Step {
	step := failed(layer, reason, "this host's kernel does not send the ping: %s", text.Clean(refusal.Error()))
	if full := hostverdict.NeighbourTableFull(&j.Host); full.Code != "" {
		return step.advisef("%s: %s", full.Message, full.Hint)
	}
	return step.advise("look at this host's firewall, and run `ipoib-agent check`")
}

func (j *judge) smallPing() Step {
	ip := j.IP
	echo := ip.Small.Echo
	if echo.Answered {
		return passed(LayerPing, "a ping of %d bytes returns in %v", echo.Size, echo.Took.Round(time.Microsecond))
	}
	if echo.Refusal != nil {
		return j.refused(LayerPing, NoReply, echo.Refusal)
	}
	who := "the peer"
	causes := []string{
		"look for a firewall that drops ICMP, there and here: other traffic may then pass",
		"the peer has no route back, which `ipoib-agent reach` shows there",
	}
	if ip.ViaRouter() {
		who = fmt.Sprint("the router ", ip.Route.Gateway)
		causes = []string{"the fault is at the router or beyond it, or is a firewall's"}
	}
	if ip.Small.Remembered {
		causes = append(causes, fmt.Sprintf("the address has just gone or moved, and the kernel only remembers it: "+
			"run `ip neighbour del %s`, and ask again", j.neighbourEntry()))
	}
	bounce := finding.Bounce(text.Clean(ip.Sender.Name)) + ", which interrupts its traffic"
	if change := j.lidChange(); change != "" {
		causes = slices.Insert(causes, 0, change+", so this host's kernel may keep a stale path to it: "+bounce)
	} else {
		causes = append(causes, "this host's kernel keeps a stale path, "+
			"as after a subnet manager has given the peer another LID: "+bounce)
	}
	return failed(LayerPing, NoReply, "%s is a neighbour, but none of %d pings returns", who, echo.Sent).
		advise(strings.Join(causes, ". Or "))
}

// lidChange returns a sentence that says that the peer's LID has changed since the saved snapshot. It returns "" if no
// such change is known.
func (j *judge) lidChange() string {
	if j.Since == nil || len(j.Target.Ports) == 0 {
		return ""
	}
	now := j.Target.Ports[0]
	old := j.Since.Port(now.GUID)
	if old == nil || old.LID == 0 || now.LID == 0 || old.LID == now.LID {
		return ""
	}
	return fmt.Sprintf("the LID of %s has changed from %d to %d", j.hostOf(now), old.LID, now.LID)
}

func (j *judge) largePing() Step {
	echo := j.IP.Large
	switch {
	case j.IP.Failure != nil:
		return j.cannotPing(LayerLargePing)
	case echo.Refusal != nil:
		return j.refused(LayerLargePing, LargePacketsLost, echo.Refusal)
	case !echo.Answered:
		return failed(LayerLargePing, LargePacketsLost, "small pings return, but none of %d bytes", echo.Size).
			advisef("the peer, or something on the way, takes less than %s sends. Compare `ip link` and "+
				"`ipoib-agent check` on the peer with this host's, and give both one MTU", j.senderName())
	}
	if echo.Fragment != 0 && !j.IP.ViaRouter() {
		// The peer's MTU is inferred from the size of the IP fragments of its reply. Fragments are cut at multiples
		// of 8 bytes, so the value is approximate.
		message := fmt.Sprintf("the peer's MTU is only about %d, where %s has %d",
			echo.Fragment, j.senderName(), echo.Size)
		j.find(peerMTU, message, "the peer cannot send packets of full size, and splits them. "+j.oneMTU())
	}
	return passed(LayerLargePing, "a ping of %d bytes, which may not be split, returns in %v",
		echo.Size, echo.Took.Round(time.Microsecond))
}

// oneMTU returns a hint on how to give both hosts the same MTU. In datagram mode the kernel refuses an MTU above that
// of the broadcast group. The peer's mode has to be guessed from its MTU, because its link-layer address shows only
// that it supports connected mode.
func (j *judge) oneMTU() string {
	groupMTU := ipoib.DefaultMTU
	if group, _ := j.Fabric.Group(j.PKey); group != nil {
		groupMTU = cmp.Or(group.MTU, groupMTU)
	}
	datagram := groupMTU.Bytes() - ipoib.HeaderSize
	echo := j.IP.Large
	if j.IP.Sender.Mode != "connected" || echo.Size <= datagram || echo.Fragment > datagram {
		return fmt.Sprintf("Give both one MTU: on the peer, `ip link set INTERFACE mtu %d`", echo.Size)
	}
	return fmt.Sprintf("The peer seems to be in datagram mode, which allows at most %d. Put both in one mode, "+
		"or give this host that MTU: `ip link set %s mtu %[1]d`", datagram, j.routeDevice())
}
