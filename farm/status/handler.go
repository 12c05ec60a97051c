package status

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/micro-cloud-node/mcn/mcn/store"
)

// syncLimit is how long a report waits for the leader before it settles for the local copy.
const syncLimit = time.Second

// Handler serves the report of the MCN with that Node name. leader returns the leading member's ID, if one is known.
func Handler(s *store.Store, nodeName string, leader func() string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), syncLimit)
		defer cancel()
		view, _ := s.Sync(ctx) // the report matters most when the farm is unwell, and says when there is no leader
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		_ = json.NewEncoder(w).Encode(Build(view, Viewpoint{NodeName: nodeName, LeaderID: leader(), Now: time.Now()}))
	})
}
