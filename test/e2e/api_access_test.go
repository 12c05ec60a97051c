package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/test/harness"
)

func postToFarm[Request, Response any](k kubectlUser, path string, request Request, response *Response) {
	body, err := json.Marshal(request)
	harness.Must(k.t, err)
	harness.Must(k.t, json.Unmarshal([]byte(k.given(string(body)).ok("create -f - --raw "+path)), response))
}

// clientWith returns a client of a host that has no credentials but those that set gives it.
func clientWith(t *testing.T, host *harness.Host, set func(*rest.Config)) *kubernetes.Clientset {
	config := rest.AnonymousClientConfig(host.API(t).Config)
	set(config)
	return kubernetes.NewForConfigOrDie(config)
}

func TestAPIRevokedCredentialsFailAtOnceOnAnotherMCN(t *testing.T) {
	k := newKubectlUser(t)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	harness.Must(t, err)
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	harness.Must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	harness.Must(t, err)
	var credential api.CredentialResponse
	var token api.TokenResponse
	postToFarm(k, "/farm/credentials", api.CredentialRequest{CredentialSpec: api.CredentialSpec{User: "reader", Role: api.RoleView}, PublicKey: public}, &credential)
	postToFarm(k, "/farm/tokens", api.TokenRequest{Role: api.RoleView}, &token)
	for record, set := range map[string]func(*rest.Config){
		"token/" + token.Name: func(c *rest.Config) { c.BearerToken = token.Token },
		"credential/" + credential.Name: func(c *rest.Config) {
			c.CertData, c.KeyData = []byte(credential.Certificate), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})
		},
	} {
		viewer := clientWith(t, harness.Shared(t).Hosts[2], set).CoreV1()
		_, err := viewer.Pods(k.Namespace).List(t.Context(), metav1.ListOptions{})
		harness.Must(t, err)
		if _, err := viewer.Secrets(k.Namespace).List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
			t.Errorf("%s listing Secrets: %v", record, err)
		}
		k.ok("delete " + record)
		if _, err := viewer.Pods(k.Namespace).List(t.Context(), metav1.ListOptions{}); !apierrors.IsUnauthorized(err) {
			t.Errorf("%s after its revocation: %v", record, err)
		}
	}
}

func TestAPIServiceAccounts(t *testing.T) {
	k := newKubectlUser(t)
	const secret = "never-in-a-log"
	k.ok("create secret generic password --from-literal=key=" + secret)
	k.ok("create serviceaccount robot")
	k.ok(`run p --image=localhost/busybox:1 --overrides={"spec":{"serviceAccountName":"robot"}}`)
	k.AwaitPods(t, "run=p", 1)
	host := harness.Shared(t).Hosts[1]
	readSecret := func(token string) error {
		client := clientWith(t, host, func(c *rest.Config) { c.BearerToken = strings.TrimSpace(token) })
		_, err := client.CoreV1().Secrets(k.Namespace).Get(t.Context(), "password", metav1.GetOptions{})
		return err
	}
	ofPod, requested := k.ok("exec p -- cat /var/run/secrets/kubernetes.io/serviceaccount/token"), k.ok("create token robot")
	if err := readSecret(ofPod); !apierrors.IsForbidden(err) {
		t.Errorf("before any grant: %v", err)
	}
	as := fmt.Sprintf(" --as=system:serviceaccount:%s:robot", k.Namespace)
	k.refused("auth can-i get secrets"+as, "no")
	k.ok("create role reader --verb=get --resource=secrets")
	k.ok("create rolebinding reader --role=reader --serviceaccount=" + k.Namespace + ":robot")
	k.ok("auth can-i get secrets"+as, "yes")
	k.ok("auth can-i --list"+as, "secrets", "/openapi")
	k.ok("auth whoami", "system:masters")
	harness.Must(t, readSecret(ofPod))
	k.ok("delete pod p --timeout=90s")
	if err := readSecret(ofPod); !apierrors.IsUnauthorized(err) {
		t.Errorf("after its pod was deleted: %v", err)
	}
	harness.Must(t, readSecret(requested))
	for _, h := range harness.Shared(t).Hosts {
		if log := h.ReadFile(t, "/var/log/mcnd.log"); strings.Contains(log, secret) || strings.Contains(log, ofPod) {
			t.Errorf("%s logged a Secret or a token", h.Name)
		}
	}
}
