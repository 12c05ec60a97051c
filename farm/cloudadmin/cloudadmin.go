// Package cloudadmin is an MCN's side of `mcnctl cloud setup` and `mcnctl farm destroy`. It is the MCN that
// calls the cloud for them, because it has the backend, and may have credentials that work nowhere else.
package cloudadmin

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"

	"github.com/micro-cloud-node/mcn/farm/cloud"
	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/backend"
	"github.com/micro-cloud-node/mcn/mcn/kinds/admit"
	"github.com/micro-cloud-node/mcn/mcn/lookup"
	"github.com/micro-cloud-node/mcn/mcn/store"
)

const maxBody = 1 << 20

// Admin serves api.CloudCheckPath and api.DestroyPath.
type Admin struct {
	Store                *store.Store
	MemberID, BackendDir string
	// Unpublish has a balancer carry nothing for a farm.
	Unpublish func(ctx context.Context, balancer *backend.Client, farmID string) error
	Log       *slog.Logger
}

// Register adds the routes.
func (a *Admin) Register(mux *http.ServeMux) {
	mux.HandleFunc("POST "+api.CloudCheckPath, withBody(a.check))
	mux.HandleFunc("POST "+api.DestroyPath, withBody(a.destroy))
}

// withBody refuses the request with the error of serve, which then must have written nothing.
func withBody[In any](serve func(context.Context, http.ResponseWriter, In) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var in In
		w.Header().Set("Content-Type", "application/json")
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBody)).Decode(&in); err != nil {
			http.Error(w, "read the request: "+err.Error(), http.StatusBadRequest)
		} else if err := serve(r.Context(), w, in); err != nil {
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
		}
	}
}

func (a *Admin) check(ctx context.Context, w http.ResponseWriter, request api.CloudCheck) (err error) {
	view := a.Store.View()
	// The caller stores its credentials before the Farm could refuse the settings.
	if err := admit.CloudChange(view, &request.Cloud, lookup.Farm(view).Spec.Cloud); err != nil {
		return err
	}
	if len(request.Credentials) == 0 {
		if request.Credentials, err = backend.Credentials(view, &request.Cloud); err != nil {
			return err
		}
	}
	client, err := backend.OpenWith(a.BackendDir, &request.Cloud, request.Credentials)
	if err != nil {
		return err
	}
	findings := cloud.Client{Backend: client}.Check(ctx, cloud.CheckRequest{FarmID: lookup.Farm(view).Status.ID, Balancer: request.Balancer})
	_ = json.NewEncoder(w).Encode(cloud.CheckResponse{Findings: findings}) // a caller that has gone needs no answer
	return nil
}
