package verdict

import (
	"fmt"
	"slices"
	"time"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/host"
	"ipoib-agent/mcast"
)

// A link flaps if it drops flapDrops times within flapWindow.
const (
	flapDrops  = 3
	flapWindow = time.Hour
)

type carrierHistory struct {
	last host.Carrier
	up   bool
	// hadCarrier is true once any scan has seen the interface with carrier. Losses of carrier before that come from the
	// link's first training, and are not counted.
	hadCarrier bool
	linkWasUp  bool        // the interface has had carrier since its port was last seen down
	drops      []time.Time // the times of the link's latest drops; at most flapDrops are kept
}

func (h *History) seeCarriers(inv *host.Inventory, now time.Time, r *Recent) {
	before := h.carriers
	h.carriers = make(map[int]carrierHistory, len(before))
	for _, i := range inv.Interfaces {
		past := before[i.Index]
		if carrier := inv.Network.Links[i.Name].Carrier; carrier.Known {
			losses := past.countLosses(&i, carrier)
			if losses > 0 {
				r.Losses[i.Name] = losses
			}
			drops := losses
			// The mlx5 driver also turns carrier off and on for each new MTU, ring size or number of channels. So
			// with mlx5, a loss of carrier counts as a drop of the link only if the port is seen to be down too.
			if inv.Drivers[i.Port.Device] == host.MLX5 {
				drops = past.countPortDowns(&i, carrier)
			}
			past.addDrops(drops, now)
		}
		h.carriers[i.Index] = past

		if len(past.drops) < flapDrops {
			continue
		}
		if end := past.drops[0].Add(flapWindow); now.Before(end) {
			r.endsAt(end)
			r.Flapping[i.Name] = flapping(i.Name)
		}
	}
}

// countLosses returns how often an interface has lost carrier since the last scan, other than by being set
// administratively down, and stores c for the next call. It returns 0 unless an earlier scan has seen carrier.
func (h *carrierHistory) countLosses(i *host.Interface, c host.Carrier) (losses int) {
	if c.Losses < h.last.Losses { // the counter went back, so this is a new interface with the same index
		*h = carrierHistory{}
	}
	if h.hadCarrier {
		meant := max(int(c.TakenDown)-int(h.last.TakenDown), 0)
		if h.up && !i.Up {
			// The interface was taken down, but the netlink event that counts this in TakenDown may not have
			// arrived yet.
			meant = max(meant, 1)
		}
		losses = max(int(c.Losses-h.last.Losses)-meant, 0)
	}
	h.last = c
	h.up = i.Up
	h.hadCarrier = h.hadCarrier || i.HasCarrier()
	return losses
}

// countPortDowns counts each outage of a port once. It returns 1 if the port is down and the interface has had
// carrier since the port was last seen down, and 0 otherwise.
func (h *carrierHistory) countPortDowns(i *host.Interface, c host.Carrier) int {
	if i.HasCarrier() {
		h.linkWasUp = true
	}
	if !h.linkWasUp || !c.PortDown {
		return 0
	}
	h.linkWasUp = false
	return 1
}

func (h *carrierHistory) addDrops(count int, now time.Time) {
	h.drops = append(h.drops, slices.Repeat([]time.Time{now}, min(count, flapDrops))...)
	if extra := len(h.drops) - flapDrops; extra > 0 {
		h.drops = h.drops[extra:]
	}
}

func flapping(name string) finding.Finding {
	return mcast.Flapping.Warning(
		fmt.Sprintf("%s has lost carrier %d times or more within an hour", name, flapDrops),
		finding.Replug+"; `journalctl -u ipoib-agent` has the time of each loss. "+
			"This warning ends by itself once the link is steady")
}
