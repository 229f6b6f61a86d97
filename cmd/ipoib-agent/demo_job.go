package main

import (
	"fmt"

	"ipoib-agent/config"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/judge/among"
	"ipoib-agent/internal/fabric/read/trace"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// checkJob builds a simulated GPU cluster in which one adapter has no link and another lacks the job's P_Key. It then
// shows whether the hosts of a job on that cluster can all reach each other.
func (d *demo) checkJob() error {
	const (
		hosts, rails         = 32, 8
		nodeList             = "gpu[001-032]"
		tenant       sa.PKey = 0x8021
	)
	link := rate.Link{Width: 4, Speed: rate.HDR}
	fabric := memsa.New()
	fabric.Configure(tenant, rate.Default)
	fabric.StartSM(1)

	ports := map[string][]*memsa.Port{}
	for n := 1; n <= hosts; n++ {
		name := fmt.Sprintf("gpu%03d", n)
		h := fabric.AddHost()
		h.SetName(name)
		for range rails {
			port := h.AddPort(link)
			port.SetPKeys(tenant, sa.DefaultPKey.Base())
			port.Join(tenant)
			ports[name] = append(ports[name], port)
		}
	}
	ports["gpu007"][5].Train(rate.Link{})
	ports["gpu019"][3].SetPKeys(sa.DefaultPKey.Base())

	asker := fabric.AddHost()
	asker.SetName("mgmt1")
	asker.AddPort(link).SetPKeys(sa.DefaultPKey, tenant)
	selectors, err := expectfile.ParsePorts(nodeList)
	if err != nil {
		return err
	}
	machine := trace.Machine{Host: asker, Config: config.Default()}
	report, err := judgeAmong(d.ctx, machine, &among.Question{Hosts: selectors})
	if err != nil {
		return err
	}
	fmt.Fprintf(d.out, "mgmt1$ ipoib-agent reach --among '%s'\n", nodeList)
	return report.WriteText(d.out)
}
