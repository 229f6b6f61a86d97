package changes

import (
	"time"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/sa"
)

const (
	// RecentFor is how long a loss or a change is still reported as recent.
	RecentFor = 24 * time.Hour
	// rememberFor is how long a loss is kept. It is long enough for a spare part to arrive and be matched with the
	// loss.
	rememberFor = 30 * 24 * time.Hour
	// maxLosses limits how many losses are kept. It is more than the number of LIDs in a subnet.
	maxLosses = 50_000
)

// A Loss is something that a History saw go, and that has not come back. Its JSON
// is a stored format.
type Loss struct {
	Kind  LossKind  `json:"kind"`
	GUID  string    `json:"guid,omitzero"`
	Name  string    `json:"name"`
	Since time.Time `json:"since"`
	// With names the switch whose disappearance caused this loss, if any. That switch's own Loss names itself.
	With string `json:"with,omitzero"`

	// Unwanted says that the fabric is no longer meant to have the lost thing. The watcher sets this field from
	// the expect file.
	Unwanted bool `json:"unwanted,omitzero"`

	// Switch, SwitchGUID and SwitchPort give the switch port to which the lost port was cabled. For a lost switch,
	// they give the far end of one of its cables.
	Switch     string `json:"switch,omitzero"`
	SwitchGUID string `json:"switch_guid,omitzero"`
	SwitchPort int    `json:"switch_port,omitzero"`

	// Host, Node and Memberships are set only if the lost thing is a port. Host is the name of the port's host. It is
	// empty if the node description does not identify one host.
	Host string `json:"host,omitzero"`
	Node string `json:"node,omitzero"` // the port's node description; release 0.3.0 did not store it
	Memberships
}

// A LossKind says what was lost.
type LossKind string

// The kinds of Loss.
const (
	LostPort    LossKind = "port"
	LostSwitch  LossKind = "switch"
	LostManager LossKind = "subnet_manager"
	// LostGroup means that a broadcast group is gone, or that the asking port has lost the group's P_Key and
	// cannot see it any more. The Name of the Loss is that P_Key.
	LostGroup LossKind = "group"
)

// Recent returns the losses of one kind that should be reported: those of the last day that are not Unwanted. An
// older loss may be intentional, and is kept only because it tells where a host was cabled.
func Recent(losses []Loss, kind LossKind, now time.Time) []Loss {
	return items.Keep(losses, func(l Loss) bool { return l.Kind == kind && !l.Unwanted && now.Sub(l.Since) < RecentFor })
}

// An Outage is a switch that is gone, with the hosts' ports that are gone with it.
type Outage struct {
	Switch string
	Ports  []Loss
}

// Outages returns the switches that were lost recently (see Recent), each with the ports that were lost with it.
// Switches that disappeared in the same event form one Outage.
func Outages(losses []Loss, now time.Time) []Outage {
	ports := map[string][]Loss{}
	for _, port := range Recent(losses, LostPort, now) {
		ports[port.With] = append(ports[port.With], port)
	}
	var outages []Outage
	for _, together := range items.GroupBy(Recent(losses, LostSwitch, now), func(l Loss) string { return l.With }) {
		first := together[0]
		outages = append(outages, Outage{Switch: first.Name, Ports: ports[first.With]})
	}
	return outages
}

// socket returns the switch port where the lost thing was plugged in, or the zero Socket.
func (l *Loss) socket() subnet.Socket {
	return subnet.Socket{Node: ipoib.GUIDOf(l.SwitchGUID), Number: l.SwitchPort}
}

// A lossIndex is a set of lookup tables over a list of losses, for finding a lost port or switch quickly.
type lossIndex struct {
	byGUID   map[sa.GUID]*Loss
	bySocket map[subnet.Socket]*Loss // the port that was lost last at each switch port
	ofHost   map[string]int          // how many ports each host has lost, by hostlist.Key
	pkeys    map[sa.PKey]bool        // the partitions that the lost ports were in
}

func indexLosses(losses []Loss) lossIndex {
	index := lossIndex{
		byGUID:   map[sa.GUID]*Loss{},
		bySocket: map[subnet.Socket]*Loss{},
		ofHost:   map[string]int{},
		pkeys:    map[sa.PKey]bool{},
	}
	for _, l := range losses {
		if l.Kind == LostPort || l.Kind == LostSwitch {
			index.byGUID[ipoib.GUIDOf(l.GUID)] = &l
		}
		if l.Kind == LostPort {
			index.bySocket[l.socket()] = &l
			index.ofHost[hostlist.Key(l.Host)]++
		}
		for _, key := range l.PKeys {
			index.pkeys[key.Full()] = true
		}
	}
	return index
}

// of returns the loss of a port or a switch, or nil.
func (x lossIndex) of(guid sa.GUID) *Loss { return x.byGUID[guid] }

// portAt returns the Loss of the adapter port that was last cabled to the given switch port, or nil.
func (x lossIndex) portAt(end subnet.End) *Loss { return x.bySocket[end.Socket()] }
