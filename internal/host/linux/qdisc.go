package linux

import (
	"errors"
	"maps"
	"time"

	"github.com/vishvananda/netlink"
)

// After a first sample, a send queue is sampled up to queueLooks more times, queuePause apart. A queue that works sends
// within microseconds, so one that has packets and sends none in all that time is stalled.
const (
	queueLooks = 10
	queuePause = 100 * time.Millisecond
)

// A qdiscID tells the queueing disciplines of one interface apart. The handle alone is not enough, since all the
// kernel's default qdiscs have the handle 0.
type qdiscID struct{ handle, parent uint32 }

// A backlog is one sample of a qdisc that is not empty: how many packets wait, and how many bytes it has sent so far.
type backlog struct {
	waiting   int
	bytesSent uint64
}

// StalledPackets returns the number of packets in the fullest of an interface's stalled send queues, or 0 if none is
// stalled. It samples each queue separately, since one queue can be stuck while the others send. It returns at once if
// no packet waits.
func (k *running) StalledPackets(index int) (most int, _ error) {
	stalled, err := k.backlogs(index)
	if err != nil {
		return 0, err
	}
	for look := 0; look < queueLooks && len(stalled) > 0; look++ {
		time.Sleep(queuePause)
		now, err := k.backlogs(index)
		if err != nil {
			return 0, err
		}
		maps.DeleteFunc(stalled, func(id qdiscID, first backlog) bool {
			return now[id].waiting == 0 || now[id].bytesSent != first.bytesSent
		})
	}
	// A qdisc's count of packets includes those of its child qdiscs. So take the largest count, since a sum would count
	// some packets twice.
	for _, queue := range stalled {
		most = max(most, queue.waiting)
	}
	return most, nil
}

func (k *running) backlogs(index int) (map[qdiscID]backlog, error) {
	link := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}
	qdiscs, err := withPatience(k, "qdiscs", func() ([]netlink.Qdisc, error) { return netlink.QdiscList(link) })
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, err
	}
	all := make(map[qdiscID]backlog)
	for _, qdisc := range qdiscs {
		attrs := qdisc.Attrs()
		if stats := attrs.Statistics; stats != nil && stats.Queue.Qlen > 0 {
			all[qdiscID{attrs.Handle, attrs.Parent}] = backlog{int(stats.Queue.Qlen), stats.Basic.Bytes}
		}
	}
	return all, nil
}
