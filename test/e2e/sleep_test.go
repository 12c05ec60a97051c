package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/micro-cloud-node/mcn/farm/localcloud/lab"
	"github.com/micro-cloud-node/mcn/mcn/api/sleeping"
	"github.com/micro-cloud-node/mcn/test/harness"
	"github.com/micro-cloud-node/mcn/test/poll"
)

// sleeper is an application that answers with its name, and exits at once on SIGTERM. Each field after the first two
// is added to that part of its manifest.
type sleeper struct {
	name, after                      string
	spec, template, container, ports string
	service                          string
}

func (s sleeper) as(kind string) string {
	return fmt.Sprintf(`
---
apiVersion: apps/v1
kind: %[1]s
metadata: {name: %[2]s, annotations: {mcn.io/sleep-after: %[3]q}}
spec: {selector: {matchLabels: {app: %[2]s}}, template: {metadata: {labels: {app: %[2]s}, %[5]s},
  spec: {containers: [{name: web, image: localhost/web:1, args: [-abrupt, -udp, -text=%[2]s], %[6]s}]}}, %[4]s}
---
apiVersion: v1
kind: Service
metadata: {name: %[2]s}
spec: {selector: {app: %[2]s}, ports: [{name: http, port: 80, targetPort: 8080}, %[7]s], %[8]s}
`, kind, s.name, s.after, s.spec, s.template, s.container, s.ports, s.service)
}

func (s sleeper) deployment() string { return s.as("Deployment") }

// ingress sends the host NAME.test to the application.
func (s sleeper) ingress(metadata string) string {
	return "---\n" + strings.Replace(ingressTo(s.name, s.name+".test", metadata, ""), "name: web, port", "name: "+s.name+", port", 1) + "\n"
}

// get makes one request, on a new connection, and fails unless the application answers it.
func (s sleeper) get(from *lab.Network, address string) error {
	body, err := s.fetch(from, address)
	if err != nil {
		return err
	}
	return poll.Expect(body == s.name, "%s answered %q", address, body)
}

func (s sleeper) fetch(from *lab.Network, address string) (string, error) {
	request, err := http.NewRequest(http.MethodGet, "http://"+address, nil)
	if err != nil {
		return "", err
	}
	request.Host = s.name + ".test"
	client := harness.HTTPClient(from)
	client.Timeout = poll.Patience
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return strings.TrimSpace(string(body)), err
}

func (s sleeper) read(t testing.TB, c *harness.Client) *appsv1.Deployment {
	t.Helper()
	deployment, err := c.Clientset.AppsV1().Deployments(c.Namespace).Get(t.Context(), s.name, metav1.GetOptions{})
	harness.Must(t, err)
	return deployment
}

// awaitAsleep waits until the Deployment sleeps and its pods are gone.
func (s sleeper) awaitAsleep(t testing.TB, c *harness.Client) {
	t.Helper()
	poll.Eventually(t, s.name+" sleeps", func() error {
		deployment := s.read(t, c)
		if !sleeping.Asleep(deployment) {
			return fmt.Errorf("its status is %s", &deployment.Status)
		}
		pods, err := c.Clientset.CoreV1().Pods(c.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "app=" + s.name})
		if err != nil {
			return err
		}
		return poll.Expect(len(pods.Items) == 0, "it has %d pods", len(pods.Items))
	})
}

func TestSleepAndWake(t *testing.T) {
	t.Parallel()
	f := harness.NewFarm(t, 1)
	host, c := f.Hosts[0], f.API(t)
	c.ImportStock(t)
	said, err := c.Try(sleeper{name: "bad", after: "ten"}.deployment(), "kubectl", "apply", "-f", "-")
	if err == nil || !strings.Contains(said, `metadata.annotations[mcn.io/sleep-after]: Invalid value: "ten"`) {
		t.Errorf("a bad duration gave %q, %v", said, err)
	}

	app := sleeper{name: "shop", after: "1s", service: "type: NodePort"}
	c.Apply(t, app.deployment()+app.ingress(""))
	clusterIP, nodePort := trafficAddresses(t, c, app.name)
	app.awaitAsleep(t, c)
	c.Kubectl(t, "rollout", "status", "deployment/shop", "--timeout=90s")
	if listing := c.Kubectl(t, "get", "deployment/shop"); !strings.Contains(listing, "asleep") {
		t.Errorf("kubectl get printed\n%s", listing)
	}
	if replicas := *app.read(t, c).Spec.Replicas; replicas != 1 {
		t.Errorf("spec.replicas is %d", replicas)
	}

	harness.Must(t, app.get(&host.Machine.Network, clusterIP))
	app.awaitAsleep(t, c)
	body, err := app.fetch(f.Lab.Network, host.IP+nodePort+"/request")
	if err != nil || !strings.Contains(body, `"`+trafficLabIP+":") {
		t.Errorf("by the node port, the pod should see the client's address: %q, %v", body, err)
	}
	poll.Eventually(t, "the ingress serves", func() error { return app.get(f.Lab.Network, host.IP) })
	app.awaitAsleep(t, c)
	harness.Must(t, app.get(f.Lab.Network, host.IP))
}
