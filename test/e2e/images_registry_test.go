package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/crypto/bcrypt"

	"github.com/micro-cloud-node/mcn/farm/lab"
	"github.com/micro-cloud-node/mcn/test/harness"
)

const registryUser, registryPassword = "puller", "open sesame"

// imageRegistry is Debian's docker-registry on a test host, with a password and no TLS.
type imageRegistry struct {
	host    *harness.Host
	address string
	client  *http.Client
}

func startImageRegistry(t *testing.T, farm *harness.Farm) *imageRegistry {
	host := farm.AddHost(t, "registry", lab.Size{})
	hash, err := bcrypt.GenerateFromPassword([]byte(registryPassword), bcrypt.MinCost)
	harness.Must(t, err)
	host.WriteFile(t, "/etc/registry/passwords", registryUser+":"+string(hash)+"\n", 0o600)
	host.WriteFile(t, "/etc/registry/config.yml", `
version: 0.1
log: {level: error}
storage: {filesystem: {rootdirectory: /var/lib/registry}}
http: {addr: ":5000"}
auth: {htpasswd: {realm: test, path: /etc/registry/passwords}}
`, 0o600)
	host.Background(t, "docker-registry", "serve", "/etc/registry/config.yml")
	r := &imageRegistry{host: host, address: host.IP + ":5000", client: harness.HTTPClient(farm.Lab.Network)}
	harness.Eventually(t, "the registry to answer", func() error {
		_, err := r.call(http.MethodGet, "http://"+r.address+"/v2/", "", nil)
		return err
	})
	return r
}

func (r *imageRegistry) call(method, url, contentType string, body []byte) (http.Header, error) {
	request, err := http.NewRequest(method, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.SetBasicAuth(registryUser, registryPassword)
	request.Header.Set("Content-Type", contentType)
	response, err := r.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	return response.Header, harness.Expect(response.StatusCode < 300, "%s %s: %s %s", method, url, response.Status, answer)
}

func (r *imageRegistry) pushBlob(t *testing.T, repository, mediaType string, data []byte) ocispec.Descriptor {
	blob := ocispec.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
	header, err := r.call(http.MethodPost, "http://"+r.address+"/v2/"+repository+"/blobs/uploads/", "", nil)
	harness.Must(t, err)
	_, err = r.call(http.MethodPut, header.Get("Location")+"&digest="+blob.Digest.String(), "application/octet-stream", data)
	harness.Must(t, err)
	return blob
}

// push stores an image that prints a text and sleeps, padded with bytes that do not compress.
// It returns the digests of its manifest and of its layer.
func (r *imageRegistry) push(t *testing.T, repository, tag, text string, padding int) (manifest, layer digest.Digest) {
	busybox, err := os.ReadFile("/bin/busybox")
	harness.Must(t, err)
	noise := make([]byte, padding+16)
	_, _ = rand.Read(noise)
	var packed bytes.Buffer
	zipper, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	plain := digest.Canonical.Digester()
	files := tar.NewWriter(io.MultiWriter(zipper, plain.Hash()))
	for name, data := range map[string][]byte{"busybox": busybox, "noise": noise} {
		harness.Must(t, files.WriteHeader(&tar.Header{Name: name, Size: int64(len(data)), Mode: 0o755}))
		_, err := files.Write(data)
		harness.Must(t, err)
	}
	harness.Must(t, files.Close())
	harness.Must(t, zipper.Close())

	config, err := json.Marshal(ocispec.Image{
		Platform: ocispec.Platform{OS: "linux", Architecture: runtime.GOARCH},
		Config:   ocispec.ImageConfig{Cmd: []string{"/busybox", "sh", "-c", "echo " + text + "; exec /busybox sleep 3600"}},
		RootFS:   ocispec.RootFS{Type: "layers", DiffIDs: []digest.Digest{plain.Digest()}},
	})
	harness.Must(t, err)
	layers := []ocispec.Descriptor{r.pushBlob(t, repository, ocispec.MediaTypeImageLayerGzip, packed.Bytes())}
	data, err := json.Marshal(ocispec.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageManifest,
		Config: r.pushBlob(t, repository, ocispec.MediaTypeImageConfig, config), Layers: layers,
	})
	harness.Must(t, err)
	_, err = r.call(http.MethodPut, fmt.Sprintf("http://%s/v2/%s/manifests/%s", r.address, repository, tag), ocispec.MediaTypeImageManifest, data)
	harness.Must(t, err)
	return digest.FromBytes(data), layers[0].Digest
}

// downloads counts the times that the registry has served a blob.
func (r *imageRegistry) downloads(t *testing.T, blob digest.Digest) (n int) {
	for line := range strings.Lines(r.host.ReadFile(t, "/var/log/docker-registry.log")) {
		if strings.Contains(line, `"GET `) && strings.Contains(line, "/blobs/"+blob.String()) && strings.Contains(line, `" 20`) {
			n++
		}
	}
	return n
}

// grant makes a pull secret for the registry.
func (r *imageRegistry) grant(t *testing.T, c *harness.Client, name, password string) {
	c.Kubectl(t, "create", "secret", "docker-registry", name,
		"--docker-server", r.address, "--docker-username", registryUser, "--docker-password", password)
}
