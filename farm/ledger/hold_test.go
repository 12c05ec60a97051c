package ledger

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/micro-cloud-node/mcn/mcn/journal"
)

func TestAHeldLeaderTakesNoWriteUntilItIsReleased(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	m, hold := &member{others: &sync.Map{}, listener: listener}, make(chan struct{})
	m.Ledger, err = Open(Config{Dir: t.TempDir(), MemberID: "a", Found: true, Network: m, Replica: m, Log: slog.New(slog.DiscardHandler), Hold: hold})
	check(t, err)
	defer m.Close()
	for now := m.current(); now.leader == ""; now = m.current() {
		<-now.changed
	}
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := m.Commit(ctx, set("x", "held")); !errors.Is(err, journal.ErrNoLeader) {
		t.Errorf("a write gave %v", err)
	}
	close(hold)
	m.commit(t, set("x", "released", journal.Condition{Key: key("x")}))
}
