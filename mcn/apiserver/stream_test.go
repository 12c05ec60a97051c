package apiserver

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/apiserver/podstream"
)

const endlessPod = "/api/v1/namespaces/default/pods/p"

// endlessKubelet has logs and commands that last as long as their request.
type endlessKubelet struct {
	podstream.Kubelet
	started chan struct{}
}

func (endlessKubelet) Logs(ctx context.Context, _ *corev1.Pod, _ *corev1.PodLogOptions) (io.ReadCloser, error) {
	logs, writer := io.Pipe()
	context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
	return logs, nil
}

func (k endlessKubelet) Exec(ctx context.Context, _ *corev1.Pod, _ string, _ []string, _ api.Streams) (int, error) {
	close(k.started)
	<-ctx.Done()
	return 0, ctx.Err()
}

func withEndlessPod(t *testing.T) (f *fixture, started <-chan struct{}) {
	f = unstarted(t, pod("p", "h1"))
	kubelet := endlessKubelet{started: make(chan struct{})}
	f.server.config.Streams = &podstream.Router{Store: f.store, NodeName: "h1", Kubelet: kubelet}
	return f, kubelet.started
}

func (f *fixture) wantLogCutBy(change func(), header string) {
	f.t.Helper()
	resp := f.open("GET "+endlessPod+"/log?follow=true", "", header)
	defer resp.Body.Close()
	giveUp := time.AfterFunc(30*time.Second, func() { resp.Body.Close() })
	change()
	if _, err := io.ReadAll(resp.Body); !giveUp.Stop() || resp.StatusCode != http.StatusOK || err == nil {
		f.t.Errorf("got %s and %v, want a log that the server cuts short", resp.Status, err)
	}
}

func TestALogEndsWithItsAccess(t *testing.T) {
	t.Parallel()
	f, _ := withEndlessPod(t)
	robot := f.start().robot()
	f.grantRobot("logs", `[{apiGroups: [""], resources: [pods/log], verbs: [get]}]`)
	f.wantLogCutBy(func() { f.expect(200, "DELETE "+rbac+"rolebindings/logs", "") }, robot)
	f.wantLogCutBy(func() { f.expect(200, "DELETE /apis/mcn.io/v1/tokens/view", "") }, asViewer)
}

func TestALogEndsWithTheSecretOfItsToken(t *testing.T) {
	t.Parallel()
	f, _ := withEndlessPod(t)
	f.server.recheckPeriod = 10 * time.Millisecond
	f.start().robot()
	f.grantRobot("logs", `[{apiGroups: [""], resources: [pods/log], verbs: [get]}]`)
	f.put(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "anchor", UID: "1"}})
	made := f.expect(201, "POST "+accounts+"/robot/token", `{"spec":{"boundObjectRef":{"kind":"Secret","name":"anchor"}}}`)
	bound := "Authorization: Bearer " + decoded[struct{ Status struct{ Token string } }](made).Status.Token
	f.wantLogCutBy(func() { f.expect(200, "DELETE /api/v1/namespaces/default/secrets/anchor", "") }, bound)
}

func TestAnExecEndsWithItsCredential(t *testing.T) {
	t.Parallel()
	f, started := withEndlessPod(t)
	address := f.start().url + endlessPod + "/exec?command=sh&stdout=true"
	config := &rest.Config{BearerToken: "mcn.admin.secret", TLSClientConfig: rest.TLSClientConfig{Insecure: true}}
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	ended := make(chan error, 1)
	go func() {
		ended <- must(remotecommand.NewWebSocketExecutor(config, "GET", address)).StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: io.Discard})
	}()
	select {
	case err := <-ended:
		t.Fatal(err)
	case <-started:
	}
	f.expect(200, "DELETE /apis/mcn.io/v1/tokens/admin", "")
	if err := <-ended; err == nil || errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want a broken connection", err)
	}
}
