package apiserver

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type events struct {
	t       testing.TB
	decoder *json.Decoder
}

func (f *fixture) watch(query string, headers ...string) events {
	resp := f.open("GET "+configMaps+"?watch=true&"+query, "", headers...)
	f.t.Cleanup(func() { resp.Body.Close() })
	return events{f.t, json.NewDecoder(resp.Body)}
}

// next requires the next event to be of a type, and returns its object.
func (e events) next(eventType string, parts ...string) metav1.PartialObjectMetadata {
	e.t.Helper()
	var event struct {
		Type   string
		Object json.RawMessage
	}
	if err := e.decoder.Decode(&event); err != nil || event.Type != eventType {
		e.t.Fatalf("got %s %s (%v), want %s", event.Type, event.Object, err, eventType)
	}
	return decoded[metav1.PartialObjectMetadata](reply{e.t, string(event.Object), string(event.Object)}.has(parts...))
}

func (e events) end() {
	e.t.Helper()
	var extra json.RawMessage
	if err := e.decoder.Decode(&extra); !errors.Is(err, io.EOF) {
		e.t.Fatalf("got %s (%v), want a clean end", extra, err)
	}
}

func TestAWatchFollowsItsSelector(t *testing.T) {
	t.Parallel()
	f := newFixture(t, configMap("a", "on"), configMap("b"))
	w := f.watch("labelSelector=on")
	w.next("ADDED", `"name":"a"`, `"kind":"ConfigMap"`)
	elsewhere := configMap("a", "on")
	elsewhere.Namespace = "kube-system"
	f.put(elsewhere, configMap("unseen"), configMap("b", "on"))
	resumeAt := w.next("ADDED", `"name":"b"`).ResourceVersion
	f.put(configMap("b", "on", "more"), configMap("a"))
	f.expect(200, "DELETE "+configMaps+"/b", "")
	for _, w := range []events{w, f.watch("labelSelector=on&resourceVersion=" + resumeAt)} {
		w.next("MODIFIED", `"more"`)
		w.next("DELETED", `"name":"a"`)
		w.next("DELETED", `"name":"b"`, `"resourceVersion":"`+f.revision()+`"`)
	}
}

func TestInitialEventsEndWithABookmark(t *testing.T) {
	t.Parallel()
	f := newFixture(t, configMap("a", "on"))
	const query = "labelSelector=on&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true&sendInitialEvents="
	w, onlyNew := f.watch(query+"true&resourceVersion=1"), f.watch(query+"false")
	w.next("ADDED", `"name":"a"`)
	w.next("BOOKMARK", `"kind":"ConfigMap"`, `"k8s.io/initial-events-end":"true"`, `"resourceVersion":"`+f.revision()+`"`)
	f.put(configMap("b", "on"))
	w.next("ADDED", `"name":"b"`)
	onlyNew.next("ADDED", `"name":"b"`)
	f.expect(422, "GET "+configMaps+"?watch=true&sendInitialEvents=true", "")
}

func TestAWatchEndsCleanly(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	timed, open := f.watch("labelSelector=on&timeoutSeconds=1"), f.watch("labelSelector=on&allowWatchBookmarks=true")
	timed.end()
	f.stop()
	open.next("BOOKMARK", `"resourceVersion":"`+f.revision()+`"`)
	open.end()
}

func TestAWatchEndsWithItsCredential(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	w := f.watch("labelSelector=on", asViewer)
	f.expect(200, "DELETE /apis/mcn.io/v1/tokens/view", "")
	f.put(configMap("private", "on"))
	w.next("ERROR", "revoked")
	w.end()
}

func TestAQuietWatchGetsBookmarksUntilTheLeaderIsLost(t *testing.T) {
	t.Parallel()
	f := unstarted(t)
	f.server.recheckPeriod = 10 * time.Millisecond
	marked, plain := f.start().watch("labelSelector=on&allowWatchBookmarks=true"), f.watch("labelSelector=on")
	marked.next("BOOKMARK", `"resourceVersion":"`+f.revision()+`"`)
	f.ledger.Leaderless.Store(true)
	plain.end()
}

func (f *fixture) putMegabytes(n int) {
	for i := range n {
		large := configMap(fmt.Sprint("large", i), "on")
		large.Data = map[string]string{"k": strings.Repeat("x", 1<<20)}
		f.put(large)
	}
}

func TestAForgottenRevisionIsGone(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	old := f.revision()
	f.putMegabytes(6)
	w := f.watch("resourceVersion=" + old)
	w.next("ERROR", `"code":410`, "Expired")
	w.end()
}

func TestAWatcherThatStopsReadingIsDropped(t *testing.T) {
	t.Parallel()
	for _, http2 := range []bool{false, true} {
		f := unstarted(t)
		f.server.stallTimeout = 50 * time.Millisecond
		f.putMegabytes(24) // more than the sockets and windows between them hold
		dropped := make(chan struct{})
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer close(dropped)
			f.server.ServeHTTP(w, r)
		}))
		server.EnableHTTP2 = http2
		server.StartTLS()
		f.url, f.http = server.URL, server.Client()
		f.watch("labelSelector=on")
		select {
		case <-dropped:
		case <-time.After(time.Minute):
			t.Errorf("the watcher was kept (HTTP/2: %t)", http2)
		}
		server.CloseClientConnections()
		server.Close()
	}
}
