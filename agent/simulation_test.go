package agent_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"ipoib-agent/agent"
	"ipoib-agent/config"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

var firstSeed = flag.Uint64("seed", 1, "the first seed of the simulation, and that of the other tests' agents")

const (
	simInterval = 5 * time.Second
	simWindow   = 2

	slowRead     = 250 * time.Millisecond
	longestReads = 8 * slowRead // from a change on the host until the agent has read all of it

	seeds, stepsPerRound = 4, 250
)

var (
	simKeys  = []sa.PKey{sa.DefaultPKey, 0x8001, 0x8002}
	simLinks = []rate.Link{noCable, oneLane, {Width: 12, Speed: rate.SDR}, {Width: 1, Speed: rate.EDR}, qdr, edr, edr}
)

// The seed fixes the faults, and every random delay of the agents and the wire.
func TestSimulation(t *testing.T) {
	rounds := 100
	if raceDetector || testing.Short() {
		rounds = 10 // make test also runs them all
	}
	for n := range uint64(seeds) {
		t.Run(fmt.Sprint("seed", *firstSeed+n), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, *firstSeed+n)
				for round := 0; round < rounds && !t.Failed(); round++ {
					for range stepsPerRound {
						w.step()
					}
					w.outage()
					w.calm()
				}
				time.Sleep(time.Minute) // for the last late answers
			})
		})
	}
}

// A world is a few agents on a fabric to which everything happens.
type world struct {
	*testing.T
	seed    uint64
	random  *rand.Rand
	fabric  *memsa.Fabric
	made    map[sa.PKey]bool // the groups that the SM makes
	players []*player
}

// A player is a host and its agent, with the truth about both.
type player struct {
	host *memsa.Host
	port *memsa.Port
	*daemon

	mu       sync.Mutex
	config   *config.Config
	reloaded time.Time
	memory   map[sa.PKey]*memory
	link     rate.Link
	blindTo  time.Time // until then, slow reads may hide a change of the link
	slow     bool      // its reads take time, or fail
	mtu      sa.MTU
	table    []sa.PKey
	lostKey  map[sa.PKey]time.Time
	gets     map[sa.GID]int
	sets     int
}

func (p *player) hasKey(pkey sa.PKey) bool {
	return slices.Contains(p.table, pkey) || slices.Contains(p.table, pkey.Base())
}

// hadKey allows for a key that went after the pass had read the table.
func (p *player) hadKey(pkey sa.PKey) bool {
	return p.hasKey(pkey) || time.Since(p.lostKey[pkey]) < 15*time.Second
}

func (p *player) knownSlowerThan(r rate.Rate) bool {
	return slower(p.link.Rate(), r) && !time.Now().Before(p.blindTo)
}

func (p *player) change(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{T: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0)), fabric: memsa.New(), made: map[sa.PKey]bool{}}
	for range 3 {
		p := &player{host: w.fabric.AddHost(), link: edr, mtu: 4, lostKey: map[sa.PKey]time.Time{}, gets: map[sa.GID]int{}}
		p.port, p.config = p.host.AddPort(edr), w.anyConfig(mcast.DefaultPolicy())
		for _, pkey := range simKeys {
			p.port.AddInterface(pkey.String(), pkey)
		}
		w.setTable(p)
		w.boot(p)
		w.players = append(w.players, p)
	}
	return w
}

func pick[T any](w *world, from ...T) T { return from[w.random.IntN(len(from))] }

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

// anyConfig changes only some of the policy, so that the rest has to keep its effect.
func (w *world) anyConfig(p mcast.Policy) *config.Config {
	cfg := config.Default()
	cfg.Interval, cfg.Spread, cfg.MaxOutstanding = simInterval, pick(w, 0, time.Second, simInterval), simWindow
	p.Create, p.JoinSlowGroup = !w.oneIn(4), w.oneIn(2)
	if w.oneIn(2) {
		p.MinRate, p.Bypass = pick(w, append(smOrder, gbps10, gbps10, gbps10)...), w.oneIn(8)
		p.Written.MinRate = p.MinRate != gbps10 || w.oneIn(4)
	}
	if w.oneIn(4) {
		p.MTU, p.QKey, p.SL = pick[sa.MTU](w, 3, 4, 4), pick[uint32](w, 0x0b1b, 0x0b1b, 0x77), pick[uint8](w, 0, 2)
		p.Written.MTU, p.Written.QKey, p.Written.SL = p.MTU != 4 || w.oneIn(4), p.QKey != 0x0b1b || w.oneIn(4), p.SL != 0 || w.oneIn(4)
	}
	cfg.Policy = p
	return cfg
}

func (w *world) reload(p *player) {
	p.change(func() {
		p.config, p.reloaded = w.anyConfig(p.config.Policy), time.Now()
	})
	p.Reload(p.config)
}

// boot starts an agent that remembers nothing, or else the groups of another fabric.
func (w *world) boot(p *player) {
	options, elsewhere := agent.Options{Host: refereedHost{p.host, w.T, p}, Seed: w.random.Uint64()}, map[sa.PKey]values{}
	if w.oneIn(2) {
		for _, pkey := range simKeys {
			elsewhere[pkey] = w.anyGroup()
		}
		options.StateDir = stateFolder(w.T, p.port.GUID(), elsewhere)
	}
	p.change(func() {
		p.memory = map[sa.PKey]*memory{}
		for _, pkey := range simKeys {
			p.memory[pkey] = newMemory()
		}
		for pkey, group := range elsewhere {
			p.memory[pkey].seen[group], p.memory[pkey].certain = time.Now(), true
		}
	})
	p.daemon = start(w.T, p.config, options)
	if synctest.Wait(); options.StateDir != "" {
		// It has been read. A file in the folder's place spares the disk thousands of saves.
		if err := errors.Join(os.RemoveAll(options.StateDir), os.WriteFile(options.StateDir, nil, 0o644)); err != nil {
			w.Fatal(err)
		}
	}
}

func (w *world) anyGroup() values {
	return values{pick(w, smOrder...), pick[sa.MTU](w, 3, 4, 4), pick[uint32](w, 0x0b1b, 0x1234), pick[uint8](w, 0, 1)}
}

// dice depend only on the seed, the time and the key, so that it does not matter
// which goroutine throws them first.
func (w *world) dice(key uint64) *rand.Rand {
	return rand.New(rand.NewPCG(w.seed<<32+key, uint64(time.Now().UnixNano())))
}

func (w *world) diceFor(x memsa.Exchange) *rand.Rand {
	return w.dice(uint64(x.From.GUID())<<24 + uint64(x.Request.Data[5])<<16 + uint64(x.Request.Mask))
}

func (w *world) disturbReads(p *player, slow bool) {
	p.change(func() { p.slow, p.blindTo = slow, time.Now().Add(longestReads) })
	if !slow {
		p.host.Disturb(nil)
		return
	}
	p.host.Disturb(func(read memsa.Read) error {
		dice := w.dice(uint64(p.port.GUID())<<8 + uint64(read))
		if time.Sleep(time.Duration(dice.Int64N(int64(slowRead)))); dice.IntN(10) == 0 {
			return errors.New("input/output error")
		}
		return nil
	})
}

func (w *world) train(p *player) {
	p.change(func() {
		if p.slow || time.Now().Before(p.blindTo) {
			p.blindTo = time.Now().Add(longestReads)
		}
		p.link = pick(w, simLinks...)
		p.port.Train(p.link)
	})
}

func (w *world) setTable(p *player) {
	p.change(func() {
		for _, pkey := range simKeys {
			if p.hasKey(pkey) {
				p.lostKey[pkey] = time.Now()
			}
		}
		p.table = []sa.PKey{pick[sa.PKey](w, 0x8001, 0x8001, 0x0001, 0), pick[sa.PKey](w, 0xffff, 0x7fff), pick[sa.PKey](w, 0x8002, 0x8000)}
		p.port.SetPKeys(p.table...)
	})
}

func (w *world) startSM() {
	for _, pkey := range simKeys {
		if w.made[pkey] = w.oneIn(2); w.made[pkey] {
			w.fabric.ConfigureGroup(pkey, w.anyGroup().member())
		} else {
			w.fabric.Configure(pkey, 0)
		}
	}
	w.fabric.StartSM(pick[uint16](w, 1, 1, 2))
}

// startStandbyWithNoFile starts an SM that makes only the default group, with the stock values.
func (w *world) startStandbyWithNoFile() {
	for _, pkey := range simKeys {
		w.fabric.Configure(pkey, 0)
	}
	w.fabric.Configure(sa.DefaultPKey, gbps10)
	w.fabric.StartSM(3)
}

func (w *world) anyWire() func(memsa.Exchange) {
	delay := func(longest time.Duration) func(memsa.Exchange) {
		return func(x memsa.Exchange) { time.AfterFunc(time.Duration(w.diceFor(x).Int64N(int64(longest))), x.Answer) }
	}
	lossy := func(x memsa.Exchange) { // 30% are lost on the way there, or back
		if dice := w.diceFor(x); dice.IntN(10) >= 3 {
			if answer, heard := x.Serve(); heard && dice.IntN(10) >= 3 {
				x.Reply(answer)
			}
		}
	}
	twice := func(x memsa.Exchange) { x.Answer(); x.Answer() }
	erring := func(x memsa.Exchange) {
		if dice := w.diceFor(x); dice.IntN(2) == 0 {
			x.Answer()
		} else {
			x.Reply(refusal(x, []sa.Status{sa.StatusBusy, sa.StatusRedirect, sa.StatusNoResources}[dice.IntN(3)]))
		}
	}
	return pick(w, memsa.Exchange.Answer, delay(100*time.Millisecond), delay(3*time.Second), lose, lossy, twice, erring)
}

// step makes one thing happen, and lets a little time pass.
func (w *world) step() {
	switch p, n := pick(w, w.players...), w.random.IntN(100); {
	case n < 3:
		w.fabric.StopSM()
	case n < 15:
		w.startSM()
	case n < 18:
		w.startStandbyWithNoFile()
	case n < 35:
		w.fabric.Tap(w.anyWire())
	case n < 38:
		w.disturbReads(p, w.oneIn(3))
	case n < 53:
		w.train(p)
	case n < 66:
		w.setTable(p)
	case n < 70:
		p.change(func() { p.mtu = pick[sa.MTU](w, 3, 4, 4, 4); p.port.SetMTU(p.mtu) })
	case n < 83:
		_ = p.host.SetUp(1+w.random.IntN(len(simKeys)), 0, !w.oneIn(4))
	case n < 98:
		w.reload(p)
	default:
		p.stop()
		w.boot(p)
	}
	w.wait(time.Duration(w.random.ExpFloat64() * float64(200*time.Millisecond)))
}

func (w *world) wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
	for _, p := range w.players {
		for _, e := range p.Snapshot().Groups {
			p.change(func() { p.confirm(&e) })
		}
	}
}

// outage is a long silence, in which no agent may go on claiming success.
func (w *world) outage() {
	for _, p := range w.players {
		w.disturbReads(p, false)
	}
	w.wait(longestReads)
	w.fabric.Tap(lose)
	w.wait(simInterval + 8*time.Second)
	for _, p := range w.players {
		if members := p.metric("group_member"); slices.Contains([]byte(members), '1') {
			w.Errorf("the SA is silent, yet group_member is %s", members)
		}
	}
	w.wait(time.Duration(w.random.IntN(25)) * time.Second)
}

// calm ends the faults. Every agent must then be right within the interval and
// 5 s. A new group takes one more spread, and others find it in one more interval.
// If no host can bring a group back, all that is one interval later.
func (w *world) calm() {
	w.fabric.Tap(memsa.Exchange.Answer)
	w.startSM()
	w.wait(simInterval + 5*time.Second)
	w.wantConverged(false)
	w.wait(2*simInterval + time.Second)
	w.wantNoneToCreate(func(p *player, pkey sa.PKey) []values { return p.memory[pkey].firstChoices(p.config.Policy) })
	w.wait(3 * simInterval)
	w.wantNoneToCreate(func(p *player, pkey sa.PKey) []values {
		all, own := p.memory[pkey].firstChoices(p.config.Policy), configured(p.config.Policy)
		for n := range all {
			all[n].rate, all[n].mtu = own.rate, own.mtu
		}
		return all
	})
	w.wantConverged(true)

	for _, p := range w.players {
		p.change(func() { p.sets = 0; clear(p.gets) })
	}
	w.wait(2 * simInterval)
	for _, p := range w.players {
		for _, pkey := range simKeys {
			p.change(func() {
				if gets := p.gets[mcast.BroadcastMGID(pkey)]; p.port.In(pkey) && p.hasKey(pkey) && gets > 3 {
					w.Errorf("rule 5 is broken: a member sent %d Gets in two intervals", gets)
				}
			})
		}
	}
}

func (w *world) wantConverged(fully bool) {
	for _, p := range w.players {
		for n, e := range p.Snapshot().Groups {
			pkey := simKeys[n]
			if up, _ := p.host.IsUp(n+1, 0); !up {
				continue
			}
			in := p.port.In(pkey)
			if e.Member == nil || *e.Member != in || !in && (fully || w.made[pkey]) && w.belongs(p, pkey) {
				w.Errorf("the SA has the port in %v: %t; the agent says %s %s: %s", pkey, in, e.Action, e.Reason, e.Message)
			}
		}
	}
}

// wantNoneToCreate requires a group wherever a host could have created each of its choices.
func (w *world) wantNoneToCreate(choices func(*player, sa.PKey) []values) {
	for _, p := range w.players {
		for n, pkey := range simKeys {
			up, _ := p.host.IsUp(n+1, 0)
			if !up || p.link == noCable || !p.hasKey(pkey) || !p.config.Policy.Create || w.fabric.Record(pkey).Rate != 0 {
				continue
			}
			p.change(func() {
				if all := choices(p, pkey); !slices.ContainsFunc(all, func(g values) bool { return !p.fits(g) }) {
					w.Errorf("%v has no group, though a host could create %+v", pkey, all)
				}
			})
		}
	}
}

func (p *player) fits(g values) bool {
	return p.mtu >= g.mtu && (g.rate == 0 || !slower(p.link.Rate(), g.rate))
}

// belongs reports whether a port both can and should be in a group that exists.
func (w *world) belongs(p *player, pkey sa.PKey) bool {
	policy, group := p.config.Policy, valuesOf(w.fabric.Record(pkey))
	return p.link != noCable && p.hasKey(pkey) && group.rate != 0 && p.fits(group) &&
		(policy.Bypass || policy.JoinSlowGroup || !slower(group.rate, policy.MinRate))
}
