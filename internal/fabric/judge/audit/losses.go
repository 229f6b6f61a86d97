package audit

import (
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/judge/changes"
)

// sayLosses adds a warning for the switches, ports, groups and standby subnet managers that a watcher has lately
// seen go. Without these warnings, a fabric that has lost a part would look like a smaller, healthy fabric.
func (a *auditor) sayLosses() {
	const mostNamed = 3
	var switches []string
	for _, outage := range changes.Outages(a.losses(), a.Taken) {
		switches = append(switches, outage.Switch)
	}
	if len(switches) > 0 {
		count := text.Count(len(switches), "switch is gone", "switches are gone")
		a.say("switches_gone", finding.Warning, count+" ("+text.List(switches, mostNamed)+")")
	}
	ports := changes.Recent(a.losses(), changes.LostPort, a.Taken)
	a.sayCount("ports_gone", finding.Warning, len(ports), "port is gone", "ports are gone")
	for _, group := range changes.Recent(a.losses(), changes.LostGroup, a.Taken) {
		a.say("group_gone", finding.Warning, "the group of "+group.Name+" is gone, or out of view")
	}
	if len(changes.Recent(a.losses(), changes.LostManager, a.Taken)) > 0 && !a.HasStandby() {
		a.say("standby_lost", finding.Warning, "the standby subnet manager is lost")
	}
}

func (o Options) losses() []changes.Loss {
	if o.Watch == nil {
		return nil
	}
	return o.Watch.Losses
}
