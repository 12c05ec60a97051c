package load

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"
)

func TestEveryKindOfFailureIsCounted(t *testing.T) {
	var calls, spoiled atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		switch calls.Add(1) % 4 {
		case 0:
			fmt.Fprintln(w, "fine")
			return
		case 1:
			w.WriteHeader(http.StatusBadGateway)
		case 2:
			w.Header().Set("Content-Length", "10")
		case 3:
			defer panic(http.ErrAbortHandler)
		}
		spoiled.Add(1)
	}))
	defer server.Close()
	stream := Start(Config{URL: server.URL, PerSecond: 500, KeepAlive: true, NoRetry: true})
	for deadline := time.Now().Add(time.Minute); calls.Load() < 20 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	result := stream.Stop()
	if result.Failed != int(spoiled.Load()) || result.Failed < 15 || result.Answers["fine"] != int(calls.Load()-spoiled.Load()) {
		t.Errorf("the server spoiled %d of %d, but: %s", spoiled.Load(), calls.Load(), result)
	}
}
