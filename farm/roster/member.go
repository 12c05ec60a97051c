package roster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/micro-cloud-node/mcn/farm/ledger"
	"github.com/micro-cloud-node/mcn/farm/trust"
	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/lookup"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

const (
	callTimeout = 5 * time.Second
	// askEvery is how often a member with no leader asks the others whether it still belongs.
	askEvery = 3 * time.Second
)

// Report records this member's profile, if it differs from the ledger's. A member whose address
// has changed hears from no leader until the ledger has the new one, so it reports through the others.
func (r *Roster) Report(ctx context.Context, profile Profile) error {
	if member := state.Get[*api.Member](r.Store.View(), "", r.id()); member != nil && member.Spec.Address != profile.Address {
		if _, err := askAround[struct{}](ctx, r, profilePath, profile, func(*api.Member) bool { return true }); err == nil {
			return nil
		}
	}
	_, err := r.recordProfile(ctx, r.id(), profile)
	return err
}

// askAround calls the other members that are worth asking, until one answers.
func askAround[Out any](ctx context.Context, r *Roster, path string, in any, worthAsking func(*api.Member) bool) (out Out, err error) {
	err = errors.New("there is no other member to ask")
	alive, _ := r.Gossip.Watch()
	members := state.List[*api.Member](r.Store.View(), "")
	slices.SortStableFunc(members, preferring(func(m *api.Member) bool { _, ok := alive[m.Name]; return ok }))
	for _, member := range members {
		if member.Name == r.id() || !worthAsking(member) {
			continue
		}
		callCtx, cancel := context.WithTimeout(ctx, callTimeout)
		out, err = call[Out](callCtx, r.Network, api.PeerURL(member.Name, path), in)
		cancel()
		if err == nil || errors.Is(err, ErrRemoved) {
			break
		}
	}
	return out, err
}

// AwaitRemoval returns ErrRemoved once the farm no longer lists this member, or nil when the context ends.
// A removed member may never be sent the entry that removed it, so one that has no leader asks.
func (r *Roster) AwaitRemoval(ctx context.Context) error {
	self := trust.SubjectOf(r.Keyring.Certificate().Leaf)
	ticker := time.NewTicker(askEvery)
	defer ticker.Stop()
	for {
		view, changed := r.Store.Watch()
		if !self.IsMember(view) {
			return ErrRemoved
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-ticker.C:
			if r.Ledger.Status().Leader != "" {
				continue
			}
			if _, err := askAround[struct{}](ctx, r, listedPath, struct{}{}, func(*api.Member) bool { return true }); errors.Is(err, ErrRemoved) {
				return err
			}
		}
	}
}

// KeepKeys fetches or forgets the CA's key as the ledger says, and has the certificate
// reissued when it lacks a host. It calls settled each time that both are right.
// The caller must have synced, as an old copy of the ledger could make it forget a key that is needed.
func (r *Roster) KeepKeys(ctx context.Context, hosts []string, settled func()) error {
	var seen *state.View
	for {
		view, changed := r.Store.Watch()
		if member := state.Get[*api.Member](view, "", r.id()); member != nil && view.Differs(seen, &api.Member{}, &api.Farm{}) {
			if err := r.keepCAKey(ctx, member); err != nil {
				return err
			}
			if err := r.keepCertificate(ctx, hosts, farmHosts(lookup.Farm(view).Status)); err != nil {
				return err
			}
			settled()
		}
		seen = view
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		}
	}
}

func (r *Roster) keepCAKey(ctx context.Context, self *api.Member) (err error) {
	if held := r.Keyring.Identity().CAKey != nil; held == self.Status.KeyHolder {
		return nil
	}
	var key *trust.Key
	if self.Status.KeyHolder {
		if key, err = askAround[*trust.Key](ctx, r, caKeyPath, struct{}{}, func(m *api.Member) bool { return m.Status.KeyHolder }); err != nil {
			return fmt.Errorf("fetch the CA's key: %w", err)
		}
	}
	return r.Keyring.Update(func(i *trust.Identity) { i.CAKey = key })
}

func (r *Roster) shareCAKey(ctx context.Context, caller string, _ struct{}) (*trust.Key, error) {
	view, err := r.Store.Sync(ctx)
	if err != nil {
		return nil, err
	}
	if member := state.Get[*api.Member](view, "", caller); member == nil || !member.Status.KeyHolder {
		return nil, refusal(http.StatusForbidden, "only the voters and the next two in line hold the CA's key")
	}
	authority, err := r.Keyring.Authority()
	if err != nil {
		return nil, err
	}
	return authority.Key, nil
}

func (r *Roster) keepCertificate(ctx context.Context, own, farms []string) error {
	leaf := r.Keyring.Certificate().Leaf
	lacks := func(host string) bool {
		return !slices.Contains(leaf.DNSNames, host) && leaf.VerifyHostname(host) != nil
	}
	if !slices.ContainsFunc(own, lacks) && !slices.ContainsFunc(farms, lacks) {
		return nil
	}
	var certificate []byte
	err := r.Ledger.WithLeader(ctx, func(*ledger.Term) (err error) {
		certificate, err = r.reissue(ctx, r.id(), own)
		return err
	}, func(ctx context.Context, leader string) (err error) {
		certificate, err = call[[]byte](ctx, r.Network, api.PeerURL(leader, certificatePath), own)
		return err
	})
	if err != nil {
		return fmt.Errorf("have the certificate reissued: %w", err)
	}
	return r.Keyring.Update(func(i *trust.Identity) { i.Certificate = certificate })
}

func (r *Roster) reissue(ctx context.Context, caller string, hosts []string) ([]byte, error) {
	authority, err := r.Keyring.Authority()
	if err != nil {
		return nil, err
	}
	view, err := r.Store.Sync(ctx)
	if err != nil {
		return nil, err
	}
	member := state.Get[*api.Member](view, "", caller)
	if member == nil {
		return nil, refusal(http.StatusForbidden, "the ledger does not list the caller")
	}
	return certify(authority, view, member, hosts)
}

// farmHosts are the names under which a client may reach any MCN's API.
func farmHosts(farm api.FarmStatus) []string {
	hosts := []string{"localhost", "127.0.0.1", "::1", "kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"}
	if services, err := netip.ParsePrefix(farm.ServiceCIDR); err == nil {
		hosts = append(hosts, lookup.APIServiceIP(services).String())
	}
	if host, _, err := net.SplitHostPort(farm.Balancer.APIAddress); err == nil && certifiable(strings.ToLower(host)) {
		hosts = append(hosts, strings.ToLower(host))
	}
	return hosts
}

// Addresses returns where each listed member is, and a channel that is closed when that may have changed.
func (r *Roster) Addresses() (map[string]netip.Addr, <-chan struct{}) {
	view, changed := r.Store.Watch()
	addresses := map[string]netip.Addr{}
	for _, member := range state.List[*api.Member](view, "") {
		addresses[member.Name] = member.Spec.Address
	}
	return addresses, changed
}
