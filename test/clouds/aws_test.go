package clouds

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/micro-cloud-node/mcn/farm/cloud"
	"github.com/micro-cloud-node/mcn/lb/balancer"
	"github.com/micro-cloud-node/mcn/mcn/api"
)

func TestAWS(t *testing.T) {
	t.Parallel()
	m := awsRig(t)
	conformance(t, m.rig)
	t.Run("labels choose the machine", func(t *testing.T) {
		request := newSuite(t, m.rig).request("chosen")
		request.Labels = map[string]string{api.LabelCapacityType: api.CapacitySpot}
		id := get[cloud.Machine](t, m.rig, cloud.OperationLaunch, request).ID
		if got := m.ask(t, "instanceLifecycle", ec2API, "DescribeInstances", "InstanceId.1="+id); !slices.Equal(got, []string{"spot"}) {
			t.Errorf("its lifecycle is %q", got)
		}
	})
	t.Run("a launch that does not show yet is listed", func(t *testing.T) {
		s := newSuite(t, m.rig)
		ended, unseen := s.launch(t, "ended"), cloud.Machine{Name: "unseen", ID: "i-0123456789abcdef0"}
		s.terminate(t, ended.Name, ended.ID)
		got := get[cloud.ListResponse](t, m.rig, cloud.OperationList, cloud.ListRequest{FarmID: s.farmID, Recent: []cloud.Machine{ended, unseen}}).Machines
		if !slices.Equal(got, []cloud.Machine{unseen}) {
			t.Errorf("the list is %+v", got)
		}
	})
	t.Run("checks", func(t *testing.T) {
		vpc := m.ask(t, "vpcId", ec2API, "DescribeSecurityGroups", "GroupId.1="+m.spec.Settings["firewall"])[0]
		closed := m.ask(t, "groupId", ec2API, "CreateSecurityGroup", "VpcId="+vpc, "GroupName=closed", "GroupDescription=closed")[0]
		checks(t, m.rig, "ec2:RunInstances", map[string]string{"network=subnet-00000000": "network", "firewall=" + closed: "firewall", "image=ami-00000000": "launch"})
	})
	t.Run("balancer", func(t *testing.T) {
		balancerConformance(t, m.rig, m.targets)
		if left := append(m.ask(t, "DNSName", elbAPI, "DescribeLoadBalancers"), m.ask(t, "TargetGroupName", elbAPI, "DescribeTargetGroups")...); len(left) > 0 {
			t.Errorf("the account is left with %q", left)
		}
	})
	t.Run("an MCN that the balancer refuses keeps no other out", m.registersTheRest)
	t.Run("metadata", m.readsMetadata)
	t.Run("a farm", func(t *testing.T) { farmOnAWS(t, m) })
}

func (m *moto) registersTheRest(t *testing.T) {
	outside, inside := netip.MustParseAddr(outsideVPC), netip.MustParseAddr("10.9.0.77")
	wanted := balancer.Wanted{FarmID: newSuite(t, m.rig).farmID, Listeners: []balancer.Listener{{
		Name: "api", Protocol: "TCP", Port: 6443, TargetPort: 6443,
		Targets: balancer.Targets(map[netip.Addr]api.BalancerState{outside: api.BalancerAttached, inside: api.BalancerAttached}),
	}}}
	defer m.do(t, balancer.Operation, balancer.Wanted{FarmID: wanted.FarmID})
	got := get[balancer.Observed](t, m.rig, balancer.Operation, wanted).Listeners[0]
	if got.Error != "" || len(got.Targets) != 1 || !strings.Contains(fmt.Sprint(got.Refused), outsideVPC+" RegisterTargets: ValidationError: it is outside") {
		t.Errorf("the answer is %+v", got)
	}
	if routes := m.targets(t); len(routes) != 1 || !strings.HasSuffix(routes[0], inside.String()+":6443") {
		t.Errorf("the balancer has %q", routes)
	}
}

// targets follows each listener to its target group.
func (m *moto) targets(t *testing.T) (routes []string) {
	hosts := m.ask(t, "DNSName", elbAPI, "DescribeLoadBalancers")
	for i, arn := range m.ask(t, "LoadBalancerArn", elbAPI, "DescribeLoadBalancers") {
		for _, listener := range m.ask(t, "ListenerArn", elbAPI, "DescribeListeners", "LoadBalancerArn="+arn) {
			port := m.ask(t, "Port", elbAPI, "DescribeListeners", "ListenerArns.member.1="+listener)[0]
			group := "TargetGroupArn=" + m.ask(t, "TargetGroupArn", elbAPI, "DescribeListeners", "ListenerArns.member.1="+listener)[0]
			ports := m.ask(t, "Port", elbAPI, "DescribeTargetHealth", group)
			for j, target := range m.ask(t, "Id", elbAPI, "DescribeTargetHealth", group) {
				targetPort, err := strconv.Atoi(ports[j])
				must(t, err)
				routes = append(routes, route(hosts[i], port, target, targetPort))
			}
		}
	}
	return routes
}

func (m *moto) readsMetadata(t *testing.T) {
	var interrupted atomic.Bool
	metadata := http.NewServeMux()
	for pattern, text := range map[string]string{
		"PUT /latest/api/token":                              "session",
		"GET /latest/meta-data/iam/security-credentials/{$}": "mcn",
		"GET /latest/meta-data/iam/security-credentials/mcn": `{"Code": "Success", "AccessKeyId": "test", "SecretAccessKey": "test", "Token": "test", "Expiration": "2100-01-01T00:00:00Z"}`,
	} {
		metadata.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "300")
			_, _ = w.Write([]byte(text))
		})
	}
	metadata.HandleFunc("GET /latest/meta-data/spot/instance-action", func(w http.ResponseWriter, _ *http.Request) {
		if !interrupted.Load() {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = w.Write([]byte(`{"action": "terminate", "time": "2030-01-01T00:00:00Z"}`))
	})
	usesMetadata(t, m.rig, metadata, &interrupted)
}
