package daemon

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/micro-cloud-node/mcn/farm/gossip"
	"github.com/micro-cloud-node/mcn/farm/ledger"
	"github.com/micro-cloud-node/mcn/farm/peer"
	"github.com/micro-cloud-node/mcn/farm/roster"
	"github.com/micro-cloud-node/mcn/farm/trust"
	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/journal"
	"github.com/micro-cloud-node/mcn/mcn/kinds"
	"github.com/micro-cloud-node/mcn/mcn/lookup"
	"github.com/micro-cloud-node/mcn/mcn/state"
	"github.com/micro-cloud-node/mcn/mcn/store"
)

// openLedger starts this member's copy of the ledger, the peer port that feeds it, and gossip.
func (n *node) openLedger() error {
	identity := n.keyring.Identity()
	if identity.Stage == trust.StageMember && !exists(filepath.Join(n.ledgerDir(), "log.db")) {
		return fmt.Errorf("the ledger is missing from %s: restore it, or delete this MCN's Node and join again with an empty --data-dir", n.ledgerDir())
	}
	n.id, n.key, n.dataKey = identity.MemberID, identity.Key.PrivateKey, identity.Farm.DataKey
	n.caPEM, n.apiTLS = trust.CertificatePEM(identity.Farm.CA), n.keyring.ServerTLS()
	replica, err := store.NewReplica(kinds.Schema(), identity.Farm.DataKey)
	if err != nil {
		return err
	}
	network := peer.New(n.keyring, replica.View, api.PeerPort)
	n.peerMux, n.peers = network.Members, network
	n.ledger, err = ledger.Open(ledger.Config{
		Dir: n.ledgerDir(), MemberID: n.id, Found: identity.Stage == trust.StageFounding, Network: network, Replica: replica, Log: n.log,
	})
	if err != nil {
		return err
	}
	n.onClose(n.ledger.Close)
	n.store = store.New(replica, n.ledger)
	members, err := gossip.Start(gossip.Config{
		MemberID: n.id, FarmID: identity.Farm.ID, Key: identity.Farm.GossipKey, Log: n.log,
		Bind: netip.IPv4Unspecified(), Advertise: netip.AddrPortFrom(n.config.Advertise, api.GossipPort),
	})
	if err != nil {
		return err
	}
	n.onClose(members.Close)
	n.roster = &roster.Roster{Keyring: n.keyring, Store: n.store, Ledger: n.ledger, Network: network, Gossip: members, Log: n.log}
	n.ledger.Register(network.Members)

	n.runNow("peer port", func(ctx context.Context) error { return network.Serve(ctx, n.peerListener) })
	n.runNow("gossip", func(ctx context.Context) error { return members.Rejoin(ctx, n.roster.Addresses) })
	n.runNow("ledger", func(ctx context.Context) error {
		n.stop(n.ledger.Broken(ctx))
		return nil
	})
	return nil
}

// slowJoin is when a joiner that has not been sent the ledger says so.
const slowJoin = 10 * time.Second

// enterFarm returns once the local ledger lists this member.
func (n *node) enterFarm() error {
	stage := n.keyring.Identity().Stage
	if stage == trust.StageFounding {
		podCIDR, serviceCIDR := n.ranges()
		founding := roster.Founding{Profile: n.profile, PodCIDR: podCIDR.String(), ServiceCIDR: serviceCIDR.String(), Machine: n.config.Machine}
		if err := n.roster.Found(n.ctx, founding); err != nil {
			return fmt.Errorf("found the farm: %w", err)
		}
	}
	slow := time.AfterFunc(slowJoin, func() {
		n.log.Warn("still waiting for the ledger: the leading MCN must be able to reach this one", "address", n.config.Advertise, "port", api.PeerPort)
	})
	defer slow.Stop()
	listedAt := trust.SubjectOf(n.keyring.Certificate().Leaf).ListedAt
	if err := n.store.Await(n.ctx, listedAt); err != nil {
		return err
	}
	view := n.store.View()
	member, farm := state.Get[*api.Member](view, "", n.id), lookup.Farm(view).Status
	if member == nil {
		n.stop(roster.ErrRemoved)
		return roster.ErrRemoved
	}
	n.name, n.podCIDR = member.Spec.NodeName, member.Spec.PodCIDR
	var err error
	if n.farmPodCIDR, n.serviceCIDR, err = parseRanges(farm.PodCIDR, farm.ServiceCIDR); err == nil {
		err = n.config.agree(n.farmPodCIDR, n.serviceCIDR)
	}
	if err == nil && stage != trust.StageMember {
		err = n.keyring.Update(func(i *trust.Identity) { i.Stage = trust.StageMember })
	}
	if err != nil {
		return err
	}
	return n.writeKubeconfig()
}

func wireMembership(n *node) error {
	n.roster.Register(n.farmMux)
	n.leadTerm("roster", n.roster.Lead)
	n.run("removal", func(ctx context.Context) error {
		n.stop(n.roster.AwaitRemoval(ctx))
		return nil
	})
	gate := n.gate("ledger")
	n.run("keys", func(ctx context.Context) error {
		if err := n.sync(ctx, gate); err != nil {
			return err
		}
		return n.roster.KeepKeys(ctx, n.profile.Hosts, func() { gate(nil) })
	})
	n.run("health", n.announceHealth)
	n.metrics.MustRegister(
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "mcn_ledger_index", Help: "Index of the last entry in this MCN's copy of the ledger's log."},
			func() float64 { return float64(n.ledger.Status().Index) }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "mcn_ledger_leading", Help: "1 on the MCN that leads the farm, and 0 on the others."},
			func() float64 {
				if n.ledger.Leading() == nil {
					return 0
				}
				return 1
			}),
		prometheus.NewCounterFunc(prometheus.CounterOpts{Name: "mcn_peer_requests_total", Help: "Calls that this MCN has made to others, apart from gossip and the ledger's replication."},
			func() float64 { return float64(n.roster.Network.RequestsSent()) }),
	)
	return nil
}

// sync reports this machine to the farm and catches up with it, once in each run.
func (n *node) sync(ctx context.Context, gate func(error)) error {
	for {
		select {
		case <-n.synced:
			return nil
		default:
		}
		err := n.roster.Report(ctx, n.profile)
		if err == nil {
			_, err = n.store.Sync(ctx)
		}
		if err == nil {
			close(n.synced)
			return nil
		}
		gate(errors.New("has not yet caught up with a leader"))
		if !errors.Is(err, journal.ErrNoLeader) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(200 * time.Millisecond):
		}
	}
}

// startPatience is how long a daemon may call itself starting before it must say what is wrong.
const startPatience = 20 * time.Second

func (n *node) announceHealth(ctx context.Context) error {
	starting, patience := true, time.After(startPatience)
	for {
		health := gossip.Health{HasCAKey: n.keyring.Identity().CAKey != nil}
		if fault := n.ready(); fault == nil {
			starting = false
		} else if !starting {
			health.Fault = fault.Error()
		}
		health.Starting = starting
		n.roster.Gossip.Announce(health)
		select {
		case <-ctx.Done():
			return nil
		case <-n.gates.changed:
		case <-patience:
			starting = false
		}
	}
}
