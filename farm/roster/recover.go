package roster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/micro-cloud-node/mcn/farm/gossip"
	"github.com/micro-cloud-node/mcn/farm/ledger"
	"github.com/micro-cloud-node/mcn/farm/trust"
	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/events"
	"github.com/micro-cloud-node/mcn/mcn/lookup"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

const (
	positionPath = "/v1/ledger/position"
	recoverPath  = "/v1/recover"
	backupPath   = "/v1/backup"

	// recoverAfter is longer than an election, and than gossip takes to tell who is left.
	recoverAfter = 8 * time.Second
	// maxRecoveryWait spaces the calls to the cloud while it cannot confirm the loss.
	maxRecoveryWait = time.Minute
)

func (r *Roster) registerRecovery(farm *http.ServeMux) {
	farm.Handle("POST /farm/recover", handler(r.recoverFarm))
	farm.HandleFunc("POST /farm/backup", r.serveBackup)
	r.Network.Members.HandleFunc("POST "+backupPath, r.serveBackup)
	r.Network.Members.Handle("POST "+recoverPath, handler(r.beginEpoch))
	r.Network.Members.Handle("POST "+positionPath, handler(func(context.Context, string, struct{}) (ledger.Status, error) {
		return r.Ledger.Status(), nil
	}))
}

// census is the members that answer, the one with the newest copy of the ledger first, and those that do not.
type census struct {
	present, absent []*api.Member
}

// takeCensus fails unless the farm really has lost its majority.
func (r *Roster) takeCensus(ctx context.Context) (c census, err error) {
	alive, _ := r.Gossip.Watch()
	servers, positions := r.Ledger.Servers(), map[string]ledger.Status{}
	for _, member := range state.List[*api.Member](r.Store.View(), "") {
		position := r.Ledger.Status()
		if member.Name != r.id() {
			if _, heard := alive[member.Name]; !heard {
				c.absent = append(c.absent, member)
				continue
			}
			callCtx, cancel := context.WithTimeout(ctx, callTimeout)
			position, err = call[ledger.Status](callCtx, r.Network, api.PeerURL(member.Name, positionPath), struct{}{})
			if cancel(); err != nil {
				return c, refusal(http.StatusConflict, "%s gossips but does not answer, so try again in a moment: %v", member.Spec.NodeName, err)
			}
		}
		if position.Leader != "" {
			return c, refusal(http.StatusConflict, "the farm has a leader, so there is nothing to recover")
		}
		c.present, positions[member.Name] = append(c.present, member), position
	}
	voters, able := 0, 0
	for id, votes := range servers {
		if votes {
			voters++
		}
		if votes && positions[id].Index > 0 {
			able++
		}
	}
	if 2*able > voters {
		return c, refusal(http.StatusConflict, "%d of the %d voters answer, so they can elect a leader by themselves", able, voters)
	}
	slices.SortFunc(c.present, func(a, b *api.Member) int {
		p, q := positions[a.Name], positions[b.Name]
		return cmp.Or(cmp.Compare(q.Term, p.Term), cmp.Compare(q.Index, p.Index), cmp.Compare(a.Spec.Order, b.Spec.Order))
	})
	return c, nil
}

// recoverFarm is the operator's word that the absent voters are not coming back.
func (r *Roster) recoverFarm(ctx context.Context, _ string, _ struct{}) (api.RecoverResponse, error) {
	c, err := r.takeCensus(ctx)
	if err != nil {
		return api.RecoverResponse{}, err
	}
	if newest := c.present[0].Name; newest != r.id() {
		return call[api.RecoverResponse](ctx, r.Network, api.PeerURL(newest, recoverPath), struct{}{})
	}
	return r.beginEpoch(ctx, r.id(), struct{}{})
}

// beginEpoch makes this member the only voter of a new epoch, from its next start.
func (r *Roster) beginEpoch(ctx context.Context, _ string, _ struct{}) (api.RecoverResponse, error) {
	identity := r.Keyring.Identity()
	if identity.CAKey() == nil {
		// If no one has it, the new leader makes a new CA.
		_ = r.fetchCAKeys(ctx, keysRequest{Generation: identity.Farm.Generation, CAKeys: true, Recovering: true})
	}
	self := state.Get[*api.Member](r.Store.View(), "", identity.MemberID)
	if self == nil {
		return api.RecoverResponse{}, ErrRemoved
	}
	epoch := trust.Epoch{Number: identity.Farm.Epoch.Number + 1, Founder: identity.MemberID}
	r.Log.Warn("forming the ledger again from this MCN's copy", "epoch", epoch.Number)
	return api.RecoverResponse{Node: self.Spec.NodeName, Epoch: epoch.Number}, r.enterEpoch(epoch, trust.StageRecovering)
}

func (r *Roster) enterEpoch(epoch trust.Epoch, stage trust.Stage) error {
	if err := r.Keyring.Update(func(i *trust.Identity) { i.Farm.Epoch, i.Stage = epoch, stage }); err != nil {
		return fmt.Errorf("enter epoch %d: %w", epoch.Number, err)
	}
	r.Restart()
	return nil
}

// FollowEpoch stands this member down when it hears of a later epoch than its own, so that
// voters that come back after a recovery rejoin the farm and do not form a second one.
// It returns ErrRemoved if that epoch does not list the member, which would be sent no new copy.
func (r *Roster) FollowEpoch(ctx context.Context) error {
	own := r.Keyring.Identity().Farm.Epoch
	for {
		alive, changed := r.Gossip.Watch()
		for id, health := range alive {
			// A removed member still has the gossip key, and a recovery that is run on it must not end a working farm.
			if health.Epoch.After(own) && (state.Get[*api.Member](r.Store.View(), "", id) != nil || r.Ledger.Status().Leader == "") {
				if r.removedIn(ctx, health.Epoch, alive) {
					return ErrRemoved
				}
				r.Log.Warn("the farm was recovered without this MCN, which sets its copy of the ledger aside", "epoch", health.Epoch.Number)
				return r.enterEpoch(health.Epoch, trust.StageStandingDown)
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		}
	}
}

func (r *Roster) removedIn(ctx context.Context, epoch trust.Epoch, alive map[string]gossip.Health) bool {
	// Until it stands down this member may be taking writes that will be dropped.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	network := r.Network.InEpoch(epoch)
	for id, health := range alive {
		if health.Epoch != epoch {
			continue
		}
		if _, err := call[struct{}](ctx, network, api.PeerURL(id, listedPath), struct{}{}); errors.Is(err, ErrRemoved) {
			return true
		}
	}
	return false
}

// RecoverWhenProven recovers the farm with no operator, once gone confirms that the machine of every absent
// member no longer exists. With none of them left to form another farm, only the newest copy's holder acts.
func (r *Roster) RecoverWhenProven(ctx context.Context, gone func(context.Context, []*api.Member) (bool, error)) error {
	for {
		waited, changed := r.Ledger.Leaderless()
		var again <-chan time.Time
		if waited > 0 {
			again = time.After(min(max(recoverAfter-waited, waited/4), maxRecoveryWait))
		}
		if waited >= recoverAfter {
			if c, err := r.takeCensus(ctx); err == nil && c.present[0].Name == r.id() {
				proven, err := gone(ctx, c.absent)
				if err != nil {
					return fmt.Errorf("ask the cloud about the lost voters: %w", err)
				} else if proven {
					_, err = r.beginEpoch(ctx, r.id(), struct{}{})
					return err
				}
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-again:
		}
	}
}

func (r *Roster) recordEpoch(d *state.Draft) {
	if farm, epoch := lookup.Farm(d), r.Keyring.Identity().Farm.Epoch.Number; farm.Status.Epoch != epoch {
		farm = state.Edit(farm)
		farm.Status.Epoch = epoch
		d.Put(farm, "the ledger was formed again")
		events.Warning(d, farm, "Recovered", fmt.Sprintf("the ledger was formed again, in epoch %d; the last writes before that may be lost", epoch))
	}
}
