package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/micro-cloud-node/mcn/test/harness"
	"github.com/micro-cloud-node/mcn/test/image"
)

func TestPodsRunNginxAndRedis(t *testing.T) {
	t.Parallel()
	u := podsOnSharedFarm(t)
	nginx, redis := image.New("localhost/nginx:1", "nginx", "-e", "stderr"), image.New("localhost/redis:1")
	nginx.Config.StopSignal, redis.Config.Entrypoint = "SIGQUIT", []string{"redis-server"}
	harness.Must(t, nginx.AddInstalled("/usr/sbin/nginx"))
	harness.Must(t, redis.AddInstalled("redis-server"))
	harness.Must(t, redis.AddInstalled("redis-cli"))
	u.Import(t, nginx)
	u.Import(t, redis)
	u.Kubectl(t, "apply", "-f", harness.Source("test/e2e/testdata/pods-nginx-redis.yaml"))

	web := u.AwaitPods(t, "app=nginx", 1)[0]
	host := &harness.Shared(t).Host(t, web.Spec.NodeName).Machine.Network
	if page, err := harness.Get(host, "http://ann:sesame@"+web.Status.PodIP); err != nil || page != "hello from nginx" {
		t.Errorf("nginx answered %q, %v", page, err)
	}
	if _, err := harness.Get(host, "http://"+web.Status.PodIP); err == nil || !strings.Contains(err.Error(), "401") {
		t.Errorf("without the password nginx answered %v", err)
	}
	u.awaitLog(t, web.Name, `"GET / HTTP/1.1" 401`)

	cache := u.AwaitPods(t, "app=redis", 1)[0]
	u.Kubectl(t, "exec", cache.Name, "--", "redis-cli", "set", "colour", "blue")
	// The command may be killed along with the server that it shuts down.
	_, _ = u.Try("", "kubectl", "exec", cache.Name, "--", "redis-cli", "shutdown")
	u.awaitContainer(t, cache.Name, "restarted", func(s corev1.ContainerStatus) bool { return s.Ready && s.RestartCount == 1 })
	if colour := u.Kubectl(t, "exec", cache.Name, "--", "redis-cli", "get", "colour"); strings.TrimSpace(colour) != "blue" {
		t.Errorf("after a restart Redis has %q", colour)
	}
}

func TestPodsWriteToAnImagesVolumesUnderAReadOnlyRoot(t *testing.T) {
	t.Parallel()
	u := podsOnSharedFarm(t)
	declaring, err := image.Busybox()
	harness.Must(t, err)
	declaring.Name = "localhost/declares-volumes:1"
	declaring.Files["/data/seed"] = image.File{Mode: 0o644, Content: []byte("seed\n")}
	declaring.Files["/link"] = image.File{Link: "/var/log"}
	declaring.Config.Volumes = map[string]struct{}{"/": {}, "/data": {}, "/new/folder/": {}, "/link": {}, "/given": {}, "/etc/passwd": {}}
	u.Import(t, declaring)
	u.see(t, []podsSight{{"declared", `
volumes: [{name: given, emptyDir: {}}]
containers:
- name: main
  image: localhost/declares-volumes:1
  securityContext: {readOnlyRootFilesystem: true}
  volumeMounts: [{name: given, mountPath: /given, readOnly: true}]
  command:
  - |
    cat /data/seed; ls /link/ | wc -l
    for file in /data/x /new/folder/x /link/x /x /new/x /given/x /etc/passwd; do touch $file 2>/dev/null && echo $file; done; true
`, "seed\n0\n/data/x\n/new/folder/x\n/link/x"}})
}
