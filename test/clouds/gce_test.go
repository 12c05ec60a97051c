package clouds

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/netip"
	"os"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/micro-cloud-node/mcn/farm/cloud"
	"github.com/micro-cloud-node/mcn/lb/balancer"
	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/backend"
	"github.com/micro-cloud-node/mcn/test/harness"
)

// project is a rig whose provider is the stand-in for Compute Engine. It grants only the manual's role.
type project struct {
	*rig
	compute *compute
}

func gceRig(t *testing.T) project {
	text, err := os.ReadFile(harness.Source("examples/clouds/gce-role.yaml"))
	must(t, err)
	var role struct{ IncludedPermissions []string }
	must(t, yaml.Unmarshal(text, &role))
	r := newRig(t)
	r.zones, r.gpuType, r.faults = []string{"north-a", "north-b"}, "g2-standard-4", &faults{}
	c := &compute{faults: r.faults, granted: role.IncludedPermissions, resources: map[string]*resource{}, operations: map[string]*operation{}}
	network := c.put("global/networks", resource{Name: "default"}).SelfLink
	c.put("regions/north/subnetworks", resource{Name: "default", Network: network})
	c.put("global/firewalls", resource{Name: "mcn", Network: network, TargetTags: []string{"mcn"},
		Allowed: []byte(`[{"IPProtocol": "tcp", "ports": ["7946-7947"]}, {"IPProtocol": "udp"}]`)})
	c.put("global/images", resource{Name: "family/debian-12"})
	region := c.put("regions", resource{Name: "north"})
	for _, zone := range r.zones {
		region.Zones = append(region.Zones, computeRoot+"zones/"+zone)
		for _, machineType := range []resource{
			{Name: "e2-standard-2", GuestCpus: 2, MemoryMb: 8192}, {Name: "e2-standard-4", GuestCpus: 4, MemoryMb: 16384}, {Name: "n1-standard-4", GuestCpus: 4, MemoryMb: 15360},
			{Name: r.gpuType, GuestCpus: 4, MemoryMb: 16384, Accelerators: []byte(`[{"guestAcceleratorType": "nvidia-l4", "guestAcceleratorCount": 1}]`)},
		} {
			c.put("zones/"+zone+"/machineTypes", machineType)
		}
	}
	endpoint := r.serve(t, c)
	r.spec = api.Backend{Name: "gce", Settings: map[string]string{
		"project": "shop", "region": "north", "firewall": "mcn", "settleTime": "0s", "endpoint": endpoint, "metadataEndpoint": "off",
	}}
	r.credentials = map[string]string{"serviceAccountKey": serviceAccountKey(t, endpoint+"/token")}
	p := project{r, c}
	r.addressOf = func(t *testing.T, m cloud.Machine) netip.Addr {
		return netip.MustParseAddr(p.named(t, "instances", m.Name).NetworkInterfaces[0].NetworkIP)
	}
	return p
}

func serviceAccountKey(t *testing.T, tokenURL string) string {
	private, err := rsa.GenerateKey(rand.Reader, 1024)
	must(t, err)
	key, err := json.Marshal(map[string]string{
		"type": "service_account", "client_email": "mcn@shop.example", "token_uri": tokenURL,
		"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(private)})),
	})
	must(t, err)
	return string(key)
}

func scriptRig(t *testing.T) *rig {
	r := gceRig(t).with("zone=north-a", "image=global/images/family/debian-12")
	r.spec.Name, r.dir, r.credentials = "curl", t.TempDir(), map[string]string{"token": computeToken}
	r.zones, r.gpuType = r.zones[:1], ""
	script, err := os.ReadFile(harness.Source("examples/backends/mcn-curl"))
	must(t, err)
	// A checkout may belong to another user, and the farm runs no such program.
	must(t, os.WriteFile(r.dir+"/mcn-curl", script, 0o755))
	return r
}

// all returns copies of the resources of some kinds.
func (p project) all(kinds ...string) (found []resource) {
	p.compute.mu.Lock()
	defer p.compute.mu.Unlock()
	for key, r := range p.compute.resources {
		if slices.Contains(kinds, path.Base(path.Dir(key))) {
			found = append(found, *r)
		}
	}
	return found
}

func (p project) named(t *testing.T, kind, name string) resource {
	t.Helper()
	found := slices.DeleteFunc(p.all(kind), func(r resource) bool { return r.Name != name })
	if len(found) != 1 {
		t.Fatalf("the project has %d %s named %s", len(found), kind, name)
	}
	return found[0]
}

func TestGCE(t *testing.T) {
	t.Parallel()
	p := gceRig(t)
	conformance(t, p.rig)
	t.Run("labels choose the machine", p.chooses)
	t.Run("a type goes to the zone that has it", func(t *testing.T) {
		request := newSuite(t, p.rig).request("rare")
		request.Type = "c4-standard-8"
		p.compute.mu.Lock()
		p.compute.put("zones/north-b/machineTypes", resource{Name: request.Type, GuestCpus: 8, MemoryMb: 30720})
		p.compute.mu.Unlock()
		p.with("zone=north-a").refuses(t, backend.CodeInvalid, cloud.OperationLaunch, request)
		if zone := get[cloud.Machine](t, p.rig, cloud.OperationLaunch, request).Zone; zone != "north-b" {
			t.Errorf("it is in %s", zone)
		}
	})
	t.Run("leaves alone an instance that has the name", func(t *testing.T) {
		other := newSuite(t, p.rig)
		s, taken := newSuite(t, p.rig), other.launch(t, "taken")
		request := s.request("")
		request.Name = taken.Name
		p.refuses(t, backend.CodeInvalid, cloud.OperationLaunch, request)
	})
	t.Run("checks", func(t *testing.T) {
		checks(t, p.rig, "compute.healthChecks.update", map[string]string{
			"region=south": "region", "network=other": "network", "firewall=other": "firewall", "image=global/images/other": "type and image",
		})
	})
	t.Run("balancer", func(t *testing.T) {
		// The project's other resources are not the farm's to delete.
		p.compute.mu.Lock()
		p.compute.put("global/healthChecks", resource{Name: "theirs"})
		p.compute.mu.Unlock()
		balancerConformance(t, p.rig, p.targets)
		left := p.all("forwardingRules", "targetTcpProxies", "backendServices", "networkEndpointGroups", "healthChecks", "addresses")
		if len(left) != 1 || left[0].Name != "theirs" {
			t.Errorf("the project is left with %+v", left)
		}
	})
	t.Run("balancer resumes, and remembers a drain", p.resumes)
	t.Run("metadata", p.readsMetadata)
}

// targets follows each forwarding rule to its endpoints.
func (p project) targets(t *testing.T) (routes []string) {
	for _, rule := range p.all("forwardingRules") {
		service := p.named(t, "backendServices", path.Base(p.named(t, "targetTcpProxies", path.Base(rule.Target)).Service))
		for _, group := range p.all("networkEndpointGroups") {
			for _, e := range group.Endpoints {
				if slices.Contains(service.Backends, serviceBackend{group.SelfLink}) {
					routes = append(routes, route(rule.IPAddress, rule.PortRange, e.IPAddress, e.Port))
				}
			}
		}
	}
	return routes
}

func (p project) resumes(t *testing.T) {
	s := newSuite(t, p.with("drainTimeout=1h"))
	target := balancer.Target{Address: s.addressOf(t, s.launch(t, "a")), State: api.BalancerAttached}
	converge := func(fault backend.Code, targets ...balancer.Target) balancer.Published {
		p.faults.set(fault, "")
		listener := balancer.Listener{Name: "api", Protocol: "TCP", Port: 6443, TargetPort: 6443, Targets: targets}
		return get[balancer.Observed](t, s.rig, balancer.Operation, balancer.Wanted{FarmID: s.farmID, Listeners: []balancer.Listener{listener}}).Listeners[0]
	}
	if got := converge(notReady, target); got.Host != "" || got.Error != "" {
		t.Errorf("while it is being made: %+v", got)
	}
	if got := converge(backend.CodeQuota, target); got.Host != "" || !strings.Contains(got.Error, "QUOTA") {
		t.Errorf("over quota: %+v", got)
	}
	if got := converge("", target); got.Host == "" || len(p.targets(t)) != 1 {
		t.Errorf("at last: %+v, with %q", got, p.targets(t))
	}
	target.State = api.BalancerDraining
	for range 2 {
		if got := converge(""); !slices.Equal(got.Targets, []balancer.Target{target}) || len(p.targets(t)) != 0 {
			t.Errorf("in a drain: %+v, with %q", got, p.targets(t))
		}
	}
}

func (p project) chooses(t *testing.T) {
	s := newSuite(t, p.rig)
	request := s.request("chosen")
	request.Type = "n1-standard-4"
	request.Labels = map[string]string{api.LabelCapacityType: api.CapacitySpot, api.LabelAcceleratorType: "T4", api.LabelAcceleratorCount: "2"}
	p.do(t, cloud.OperationLaunch, request)
	instance, err := json.Marshal(p.named(t, "instances", request.Name))
	must(t, err)
	for _, want := range []string{
		`"provisioningModel":"SPOT"`, `"instanceTerminationAction":"DELETE"`, `"acceleratorCount":2`,
		`zones/north-a/acceleratorTypes/nvidia-tesla-t4`, `{"key":"user-data","value":"#!/bin/sh\n`,
	} {
		if !strings.Contains(string(instance), want) {
			t.Errorf("no %s in %s", want, instance)
		}
	}
}

func (p project) readsMetadata(t *testing.T) {
	var preempted atomic.Bool
	metadata := http.NewServeMux()
	metadata.HandleFunc("GET /computeMetadata/v1/instance/preempted", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write([]byte(map[bool]string{false: "FALSE", true: "TRUE"}[preempted.Load()]))
	})
	metadata.HandleFunc("GET /computeMetadata/v1/instance/service-accounts/default/token", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write([]byte(`{"access_token": "` + computeToken + `", "expires_in": 3599, "token_type": "Bearer"}`))
	})
	usesMetadata(t, p.rig, metadata, &preempted)
}
