package audit

import (
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/judge/changes"
)

// lossFindings keeps a fabric that has lately shrunk from passing as a smaller healthy one.
func (a *auditor) lossFindings() (findings []Finding) {
	const mostNamed = 3
	say := func(code, words string) { findings = append(findings, Finding{code, finding.Warning, words}) }
	var switches []string
	for _, outage := range changes.Outages(a.losses(), a.Taken) {
		switches = append(switches, outage.Switch)
	}
	if len(switches) > 0 {
		say("switches_gone", text.Count(len(switches), "switch is gone", "switches are gone")+" ("+text.List(switches, mostNamed)+")")
	}
	if ports := changes.Recent(a.losses(), changes.LostPort, a.Taken); len(ports) > 0 {
		say("ports_gone", text.Count(len(ports), "port is gone", "ports are gone"))
	}
	for _, group := range changes.Recent(a.losses(), changes.LostGroup, a.Taken) {
		say("group_gone", "the group of "+group.Name+" is gone, or out of view")
	}
	if len(changes.Recent(a.losses(), changes.LostManager, a.Taken)) > 0 && !a.HasStandby() {
		say("standby_lost", "the standby subnet manager is lost")
	}
	return findings
}

func (a *auditor) losses() []changes.Loss {
	if a.Watch == nil {
		return nil
	}
	return a.Watch.Losses
}
