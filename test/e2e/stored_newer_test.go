package e2e

import (
	"encoding/binary"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/test/harness"
)

func TestStoredDataOfANewerReleaseIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	h := harness.NewFarm(t, 1).Hosts[0]
	h.API(t).Kubectl(t, "create", "configmap", "kept")
	h.Stop(t)
	checksums := func() string {
		return h.Run(t, "sh", "-c", "find "+api.DefaultDataDir+" -name 'containerd*' -prune -o -type f -exec cksum {} + | sort")
	}
	inText := func(field string) func(string) {
		return func(path string) {
			h.WriteFile(t, path, strings.Replace(h.ReadFile(t, path), field+"1", field+"99", 1), 0o600)
		}
	}
	for file, makeNewer := range map[string]func(path string){
		"identity.json": inText(`"format": `),
		"runtime.json":  inText(`"version":`),
		"ledger/state.db": func(path string) {
			db, err := bbolt.Open(h.Machine.Path(path), 0o600, nil)
			harness.Must(t, err)
			defer db.Close()
			harness.Must(t, db.Update(func(tx *bbolt.Tx) error {
				return tx.Bucket([]byte("meta")).Put([]byte("format"), binary.BigEndian.AppendUint64(nil, 99))
			}))
		},
	} {
		path := api.DefaultDataDir + "/" + file
		original := h.ReadFile(t, path)
		makeNewer(path)
		before := checksums()
		daemonRefuses(t, h, " 99", "mcnd")
		if after := checksums(); after != before {
			t.Errorf("with a newer %s, the files went from\n%sto\n%s", file, before, after)
		}
		h.WriteFile(t, path, original, 0o600)
	}
	h.Restart(t)
	h.AwaitReady(t)
	h.API(t).Kubectl(t, "get", "configmap", "kept")
}
