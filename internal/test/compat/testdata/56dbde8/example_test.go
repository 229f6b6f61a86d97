package agent_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"

	"ipoib-agent/agent"
	"ipoib-agent/config"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// A health check of your own. It changes nothing. For this machine, the root is "/".
func ExampleAgent_Check() {
	a := agent.New(config.Default(), agent.Options{Host: agent.LinuxHost("testdata/no-adapter")})
	snapshot := a.Check(context.Background())
	fmt.Println(snapshot.Summary())
	fmt.Println("exit code", int(snapshot.Severity()))
	// Output:
	// CRITICAL: no RDMA port to watch
	// exit code 2
}

// The daemon inside a program of your own.
func ExampleAgent_Run() {
	cfg, err := config.Load(config.DefaultPath)
	if err != nil {
		log.Fatal(err)
	}
	a := agent.New(cfg, agent.Options{Host: agent.LinuxHost("/"), Holds: agent.LinuxHolds("/"), StateDir: "/var/lib/ipoib-agent"})
	go func() { log.Print(http.ListenAndServe("localhost:19315", a.Handler())) }()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	a.Run(ctx)
}

// unplugged is a Host with one port that has no cable. It needs no other method.
type unplugged struct{ agent.Host }

var onlyPort = mcast.PortID{Device: "mlx5_0", Number: 1}

func (unplugged) Scan(func(string) bool) agent.Inventory {
	ib0 := agent.Interface{Interface: mcast.Interface{Name: "ib0", Up: true}, PKey: sa.DefaultPKey, Port: onlyPort}
	return agent.Inventory{Ports: []mcast.PortID{onlyPort}, Interfaces: []agent.Interface{ib0}}
}

func (unplugged) Port(id mcast.PortID) mcast.Port {
	return mcast.Port{PortID: id, LinkLayer: mcast.InfiniBand, State: mcast.Down, PhysState: "Polling", GID: sa.NewGID(0, 1)}
}

// The facts can come from anywhere.
func ExampleHost() {
	for _, e := range agent.New(config.Default(), agent.Options{Host: unplugged{}}).Check(context.Background()).Groups {
		fmt.Printf("%s: %s: %s\n", e.Name(), e.Reason, e.Message)
	}
	// Output: ib0: link_down: the port is Down (Polling), not Active
}
