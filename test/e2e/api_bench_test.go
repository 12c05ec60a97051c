package e2e

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/micro-cloud-node/mcn/test/harness"
)

const benchTemplate = `"template":{"metadata":{"labels":{"app":"a"}},"spec":{%s"containers":[{"name":"a","image":"localhost/web:1",
"ports":[{"containerPort":80}],"env":[{"name":"MODE","value":"production"}],"resources":{"requests":{"cpu":"10m","memory":"32Mi"}}}]}}`

// benchCollections hold 1,000 objects each. The farm adds ReplicaSets, Endpoints and the like to those 10,000.
var benchCollections = []struct{ path, fields string }{
	{"/api/v1/namespaces/default/configmaps", `"data":{"key":"value"}`},
	{"/api/v1/namespaces/kube-public/configmaps", `"data":{"key":"value"}`},
	{"/api/v1/namespaces/default/secrets", `"stringData":{"key":"value"}`},
	{"/api/v1/namespaces/kube-public/secrets", `"stringData":{"key":"value"}`},
	{"/api/v1/namespaces/default/serviceaccounts", `"automountServiceAccountToken":false`},
	{"/api/v1/namespaces/default/services", `"spec":{"selector":{"app":"a"},"ports":[{"port":80}]}`},
	{"/apis/rbac.authorization.k8s.io/v1/namespaces/default/roles", `"rules":[{"apiGroups":[""],"resources":["pods"],"verbs":["get"]}]`},
	{"/apis/networking.k8s.io/v1/namespaces/default/networkpolicies", `"spec":{"podSelector":{}}`},
	{"/apis/batch/v1/namespaces/default/cronjobs", `"spec":{"suspend":true,"schedule":"@daily","jobTemplate":{"spec":{` + fmt.Sprintf(benchTemplate, `"restartPolicy":"Never",`) + `}}}`},
	{"/apis/apps/v1/namespaces/default/deployments", `"spec":{"replicas":0,"selector":{"matchLabels":{"app":"a"}},` + fmt.Sprintf(benchTemplate, "") + `}`},
}

// BenchmarkAPIList1000 stores 10,000 objects of 4 KiB in a real mcnd, and reports its memory and the time to list 1,000.
func BenchmarkAPIList1000(b *testing.B) {
	host := harness.NewFarm(b, 1).Hosts[0]
	c := host.API(b)
	for _, collection := range benchCollections {
		harness.Must(b, fillCollection(c, collection.path, collection.fields))
	}
	for _, collection := range benchCollections {
		resource := collection.path[strings.LastIndex(collection.path, "/")+1:]
		if strings.Contains(collection.path, "kube-public") {
			continue
		}
		b.Run(resource, func(b *testing.B) {
			var size int64
			var err error
			for b.Loop() {
				size, err = answerSize(c, http.MethodGet, collection.path, "")
				harness.Must(b, err)
			}
			status := host.Run(b, "cat", fmt.Sprintf("/proc/%d/status", host.Daemon.PID))
			for field, unit := range map[string]string{"VmRSS": "MB-resident", "VmHWM": "MB-peak"} {
				kibibytes, err := strconv.ParseFloat(regexp.MustCompile(field + `:\s*(\d+)`).FindStringSubmatch(status)[1], 64)
				harness.Must(b, err)
				b.ReportMetric(kibibytes*1024/1e6, unit)
			}
			b.ReportMetric(float64(size)/1000, "B/object")
		})
	}
}

// fillCollection pads each object with random text, so that it is sent as 4 KiB. Defaults and field ownership come on top.
func fillCollection(c *harness.Client, path, fields string) error {
	const size, form = 4096, `{"metadata":{"name":"o%04d","annotations":{"note":%q}},%s}`
	padding := size - len(fmt.Sprintf(form, 0, "", fields))
	var writers errgroup.Group
	writers.SetLimit(4)
	for i := range 1000 {
		writers.Go(func() error {
			noise := make([]byte, size)
			_, _ = rand.Read(noise) // it cannot fail
			_, err := answerSize(c, http.MethodPost, path, fmt.Sprintf(form, i, base64.StdEncoding.EncodeToString(noise)[:padding], fields))
			return err
		})
	}
	return writers.Wait()
}

func answerSize(c *harness.Client, method, path, body string) (int64, error) {
	req, err := http.NewRequest(method, c.Config.Host+path, strings.NewReader(body))
	if err != nil {
		return 0, err
	}
	resp, err := c.HTTP.Do(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	if resp.StatusCode >= http.StatusMultipleChoices {
		reason, _ := io.ReadAll(resp.Body)
		return 0, fmt.Errorf("%s %s: %s", method, path, reason)
	}
	return io.Copy(io.Discard, resp.Body)
}
