package watch

import (
	"slices"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/judge/changes"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// markUnwanted sets Loss.Unwanted on each lost port, switch, subnet manager or group that the expect file no longer
// asks for, such as those of a retired rack. It clears the mark if the thing is wanted again, or if there is no expect
// file. A marked loss is not reported, but is kept because it tells where a host was cabled.
func (a *auditor) markUnwanted(settings *Settings) {
	known := a.history.Known()
	if known == nil {
		return
	}
	losses := a.history.Losses
	w := newWishes(settings, known, losses, &a.mentioned)
	for i := range losses {
		if wanted := w.wants(&losses[i]); wanted != subnet.Unknown {
			losses[i].Unwanted = wanted == subnet.No
		}
	}
}

// mentions says whether the expect file has had any [[hosts]] entry, and any [[partition]] entry, since this daemon
// began to watch with an expect file. A file that never had a [[partition]] says nothing about which partitions are
// wanted. But if its last [[partition]] was deleted, only the default partition is still wanted.
type mentions struct{ hosts, partitions bool }

// wishes decides from the expect file whether the fabric is still meant to have a port, switch or group that it has
// lost.
type wishes struct {
	file       *expectfile.File // the expect file; nil if there is none
	known      *subnet.Model
	mentioned  mentions
	switches   int  // how many switches the fabric is known to have now
	lacksAPort bool // some host has fewer ports than the file wants

	// entries has each expected host's [[hosts]] entry, keyed by hostlist.Key of the host's name. A host that only the
	// setting expect_hosts names gets an entry that asks for one port.
	entries map[string]*expectfile.Hosts
	// adapters has, for each host, the [[partition]] members that name one adapter of that host, as gpu01:mlx5_0 does.
	// It is keyed by hostlist.Key of the host's name.
	adapters map[string][]expectfile.Selector

	// tookPorts and tookNamedHost are keyed by the name of a lost switch, as in Loss.With. tookPorts says whether any
	// host's port was lost with that switch, and tookNamedHost whether a port of an expected host was.
	tookPorts, tookNamedHost map[string]bool
}

func newWishes(settings *Settings, known *subnet.Model, losses []changes.Loss, mentioned *mentions) *wishes {
	file := settings.expectFile
	if file == nil {
		*mentioned = mentions{}
		return &wishes{}
	}
	mentioned.hosts = mentioned.hosts || len(file.Hosts) > 0
	mentioned.partitions = mentioned.partitions || len(file.Partitions) > 0
	w := &wishes{
		file:          file,
		known:         known,
		mentioned:     *mentioned,
		entries:       map[string]*expectfile.Hosts{},
		adapters:      map[string][]expectfile.Selector{},
		tookPorts:     map[string]bool{},
		tookNamedHost: map[string]bool{},
	}
	if len(losses) == 0 {
		return w
	}

	for _, entry := range slices.Concat([]*expectfile.Hosts{{Names: settings.expectHosts, Ports: 1}}, file.Hosts) {
		for _, host := range entry.Names {
			w.entries[hostlist.Key(host)] = entry
		}
	}
	for _, p := range file.Partitions {
		for _, member := range p.Members {
			if member.Adapter == "" {
				continue
			}
			for _, host := range member.Hosts {
				w.adapters[hostlist.Key(host)] = append(w.adapters[hostlist.Key(host)], member.Selector)
			}
		}
	}
	for _, loss := range losses {
		if loss.Kind == changes.LostPort && loss.With != "" {
			w.tookPorts[loss.With] = true
			w.tookNamedHost[loss.With] = w.tookNamedHost[loss.With] || w.entries[hostlist.Key(loss.Host)] != nil
		}
	}
	w.switches = known.Count(subnet.Switch)
	w.lacksAPort = w.someHostLacksAPort()
	return w
}

// wants says whether the expect file still asks for a port, switch, subnet manager or group that has disappeared from
// the fabric. Without an expect file the answer is Yes. It is Unknown if the file says nothing about that kind of
// thing.
func (w *wishes) wants(loss *changes.Loss) subnet.Answer {
	if w.file == nil {
		return subnet.Yes
	}
	switch loss.Kind {
	case changes.LostPort:
		return w.wantsPort(loss)
	case changes.LostSwitch:
		return w.wantsSwitch(loss)
	case changes.LostManager:
		return w.wantsManager()
	case changes.LostGroup:
		return w.wantsGroup(loss)
	}
	return subnet.Unknown
}

func (w *wishes) wantsPort(loss *changes.Loss) subnet.Answer {
	if !w.mentioned.hosts {
		return subnet.Unknown
	}
	if loss.Host == "" {
		// The lost port's host is not known. If any host lacks a port, this may be that port.
		return subnet.AnswerOf(w.lacksAPort)
	}
	present := len(w.known.PortsOf(loss.Host))
	entry := w.entries[hostlist.Key(loss.Host)]
	switch {
	case present > 0 && w.namesAdapter(loss):
		return subnet.Yes
	case entry == nil:
		return subnet.No
	case entry.Optional && present == 0:
		// An optional host may be switched off. But if its port was lost together with a switch, the host was cut
		// off, and the loss still counts.
		return subnet.AnswerOf(loss.With != "")
	}
	return subnet.AnswerOf(present < entry.Ports)
}

func (w *wishes) someHostLacksAPort() bool {
	for host, entry := range w.entries {
		present := len(w.known.PortsOf(host))
		if present < entry.Ports && (present > 0 || !entry.Optional) {
			return true
		}
	}
	return false
}

func (w *wishes) namesAdapter(loss *changes.Loss) bool {
	return slices.ContainsFunc(w.adapters[hostlist.Key(loss.Host)], func(s expectfile.Selector) bool {
		return s.Fits(subnet.AdapterOf(loss.Node), s.Number)
	})
}

func (w *wishes) wantsSwitch(loss *changes.Loss) subnet.Answer {
	switch {
	case w.tookNamedHost[loss.With]:
		return subnet.Yes
	case w.file.Switches > 0:
		return subnet.AnswerOf(w.switches < w.file.Switches)
	case w.mentioned.hosts && w.tookPorts[loss.With]:
		return subnet.No
	}
	return subnet.Unknown
}

func (w *wishes) wantsManager() subnet.Answer {
	if w.file.SubnetManagers == 0 {
		return subnet.Unknown
	}
	working := 0
	for _, manager := range w.known.Managers {
		if manager.Works() {
			working++
		}
	}
	return subnet.AnswerOf(working < w.file.SubnetManagers)
}

func (w *wishes) wantsGroup(loss *changes.Loss) subnet.Answer {
	for _, p := range w.file.Partitions {
		if p.PKey.String() == loss.Name {
			return subnet.AnswerOf(p.IPoIB != expectfile.NoIPoIB)
		}
	}
	switch {
	case loss.Name == sa.DefaultPKey.String():
		// The default partition is wanted even if the expect file has no entry for it.
		return subnet.Yes
	case w.mentioned.partitions:
		return subnet.No
	}
	return subnet.Unknown
}
