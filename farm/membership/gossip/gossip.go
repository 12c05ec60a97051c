// Package gossip says which members are alive and how they are, through memberlist.
package gossip

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/micro-cloud-node/mcn/farm/membership/trust"
	"github.com/micro-cloud-node/mcn/mcn/sys/wait"
)

// Config names a member and its farm.
type Config struct {
	MemberID string
	Farm     trust.Farm
	// Bind is where to listen, and Advertise where the others send.
	Bind      netip.Addr
	Advertise netip.AddrPort
	// Alone is true of a farm's only member.
	Alone bool
	Log   *slog.Logger
}

// Gossip is one member's part in the protocol.
type Gossip struct {
	started time.Time
	list    list
	keys    *memberlist.Keyring
	id      string
	address netip.Addr
	port    uint16
	beacons chan netip.Addr
	// introduced is closed once Rejoin's first attempt to reach each listed member has ended.
	introduced chan struct{}
	introduce  sync.Once

	mu      sync.Mutex
	own     Health
	alive   map[string]Health
	heard   map[string]bool
	stopped map[string]bool
	clocks  map[string]reading
	changed wait.Broadcast
	// published is the metadata that memberlist has for this member.
	published []byte
	// announced tells of each change of own, once memberlist has it.
	announced wait.Broadcast
}

// Start listens, as a member that is starting.
func Start(config Config) (*Gossip, error) {
	g := &Gossip{
		started: time.Now(), heard: map[string]bool{}, clocks: map[string]reading{},
		stopped: map[string]bool{}, id: config.MemberID, port: config.Advertise.Port(),
		own: Health{Starting: true, Epoch: config.Farm.Epoch}, alive: map[string]Health{}, introduced: make(chan struct{}),
		address: config.Advertise.Addr(), beacons: make(chan netip.Addr, 8),
	}
	settings := memberlist.DefaultLANConfig()
	var err error
	g.keys, err = memberlist.NewKeyring(gossipKeys(config.Farm), config.Farm.GossipKey)
	if err != nil {
		return nil, fmt.Errorf("use the gossip key: %w", err)
	}
	settings.Name, settings.Label, settings.Keyring = config.MemberID, config.Farm.ID, g.keys
	settings.BindAddr, settings.BindPort = config.Bind.String(), int(g.port)
	settings.AdvertiseAddr, settings.AdvertisePort = config.Advertise.Addr().String(), int(g.port)
	settings.Delegate, settings.Events, settings.Ping = delegate{g}, delegate{g}, delegate{g}
	settings.Logger = slog.NewLogLogger(config.Log.With("part", "gossip").Handler(), slog.LevelDebug)
	// A member is dead after one failed probe and six intervals of suspicion: 3.5 s in a small farm.
	// The wait for a probe's turn comes on top of that, and a short interval keeps it short.
	settings.ProbeInterval = 500 * time.Millisecond
	settings.SuspicionMult, settings.SuspicionMaxTimeoutMult = 6, 2
	// A probe, and then one through other members, must both time out within the interval.
	settings.ProbeTimeout = 200 * time.Millisecond
	settings.TCPTimeout = 3 * time.Second
	// A member may come back at another address.
	settings.DeadNodeReclaimTime = time.Millisecond
	// Each compressed packet would allocate a table far larger than itself.
	settings.EnableCompression = false
	err = g.list.start(settings, config.Alone)
	if err != nil {
		return nil, fmt.Errorf("start gossip: %w", err)
	}
	return g, nil
}

// Close stops gossiping without a leave message, as the member stays in the farm and its pods keep running.
func (g *Gossip) Close() error { return g.list.current().Shutdown() }

func gossipKeys(farm trust.Farm) (keys [][]byte) {
	for _, generation := range farm.Trusted() {
		keys = append(keys, generation.GossipKey)
	}
	return keys
}

// UseKeys encrypts with the farm's present key, and accepts only those that it trusts.
func (g *Gossip) UseKeys(farm trust.Farm) error {
	wanted := gossipKeys(farm)
	var errs []error
	for _, key := range wanted {
		errs = append(errs, g.keys.AddKey(key))
	}
	errs = append(errs, g.keys.UseKey(farm.GossipKey))
	for _, key := range slices.Clone(g.keys.GetKeys()) {
		if !slices.ContainsFunc(wanted, func(k []byte) bool { return bytes.Equal(k, key) }) {
			errs = append(errs, g.keys.RemoveKey(key))
		}
	}
	return errors.Join(errs...)
}

// Announce changes what this member says of itself. Its epoch stays as it started.
func (g *Gossip) Announce(health Health) {
	g.mu.Lock()
	health.Epoch, health.Stopping = g.own.Epoch, g.own.Stopping
	g.own = health
	g.mu.Unlock()
	// memberlist drops an update for good if it refutes a suspicion at the same moment, so the outcome is checked.
	for attempt := 0; attempt < maxUpdates && !g.isPublished(); attempt++ {
		_ = g.list.current().UpdateNode(time.Millisecond) // the news spreads whether or not this waits for it
		g.announced.Notify()
	}
}

const maxUpdates = 10

// isPublished reports whether memberlist has this member's present health.
func (g *Gossip) isPublished() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return bytes.Equal(g.published, g.own.encode())
}

// Watch returns the health of each live member, which the caller must
// not change, and a channel that is closed when that is out of date.
func (g *Gossip) Watch() (map[string]Health, <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.alive, g.changed.Next()
}

// HealthScore is 0 while this member's probes are answered in time, and rises as they fail.
func (g *Gossip) HealthScore() int { return g.list.current().GetHealthScore() }

// firstContact is how long a member that has just started is given to find the others.
const firstContact = 10 * time.Second

// Silent reports whether a member is dead, and not merely one that this member has yet to hear from.
func (g *Gossip) Silent(id string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	_, alive := g.alive[id]
	return !alive && (g.heard[id] || time.Since(g.started) > firstContact)
}

func (g *Gossip) forgetAll() {
	delegate{g}.change(func(alive map[string]Health) {
		maps.DeleteFunc(alive, func(id string, _ Health) bool { return id != g.id })
		clear(g.heard)
		g.started = time.Now()
	})
}

// Introduced returns a channel that is closed once Rejoin has tried to reach every listed member. By then Watch has
// those that answered.
func (g *Gossip) Introduced() <-chan struct{} { return g.introduced }

const rejoinEvery = 2 * time.Second

// Rejoin keeps trying to reach the listed members that are silent, as memberlist forgets a dead peer and never
// looks for it again. listed returns the members' addresses, and a channel that is closed when they may have
// changed.
func (g *Gossip) Rejoin(ctx context.Context, listed func() (map[string]netip.Addr, <-chan struct{})) error {
	called := map[string]time.Time{}
	for {
		members, relisted := listed()
		alive, changed := g.Watch()
		if len(members) > 1 || len(alive) > 1 {
			if err := g.list.wake(g.forgetAll); err != nil {
				return fmt.Errorf("start gossip: %w", err)
			}
		}
		var again <-chan time.Time
		var calls sync.WaitGroup
		silent := map[string]time.Time{}
		for id, address := range members {
			if _, ok := alive[id]; ok || id == g.id {
				continue
			}
			silent[id] = called[id]
			if time.Since(called[id]) >= rejoinEvery {
				silent[id] = time.Now()
				calls.Go(func() { _ = g.exchange(address) })
			}
			again = time.After(rejoinEvery)
		}
		called = silent
		g.introduce.Do(func() {
			go func() {
				calls.Wait()
				close(g.introduced)
			}()
		})
		select {
		case <-ctx.Done():
			return nil
		case <-relisted:
		case <-changed:
		case <-again:
		}
	}
}
