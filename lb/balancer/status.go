package balancer

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/api/conditions"
	"github.com/micro-cloud-node/mcn/mcn/api/lookup"
	"github.com/micro-cloud-node/mcn/mcn/controllers/events"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

const (
	// conditionPublished is on a Service only while some port of it is not where the Service asks.
	conditionPublished = "mcn.io/Published"
	reasonNotPublished = "PortNotPublished"
	maxErrorLength     = 512
)

// answer is a balancer's account of each listener, by name.
type answer map[string]account

// account is what the balancer says of one listener, and what the loop makes of its health checks.
type account struct {
	Published
	// failing has the MCNs that should pass the health check, and do not.
	failing []Refusal
	// complaints has those failures that have lasted.
	complaints []Refusal
}

func answerOf(wanted Wanted, observed Observed) (answer, error) {
	a := answer{}
	for _, published := range observed.Listeners {
		a[published.Name] = account{Published: published}
	}
	for _, listener := range wanted.Listeners {
		// A missing listener is an error, since it would otherwise read as one whose targets have all drained.
		published, found := a[listener.Name]
		if !found {
			return nil, fmt.Errorf("the balancer's answer leaves out the listener %s", listener.Name)
		}
		if published.Port == 0 {
			published.Port = listener.Port
			a[listener.Name] = published
		}
	}
	return a, nil
}

// stateOf is Attached only when the MCN serves every listener that is carried, and Detached only when none has.
func (a answer) stateOf(m member) (confirmed api.BalancerState, known bool) {
	everywhere, anywhere := true, false
	for _, published := range a {
		i := slices.IndexFunc(published.Targets, func(t Target) bool { return t.Address == m.address })
		anywhere = anywhere || i >= 0
		everywhere = everywhere && (published.Error != "" || (i >= 0 && published.Targets[i].State == api.BalancerAttached))
	}
	switch {
	case m.state == api.BalancerAttached:
		return api.BalancerAttached, everywhere && anywhere && !a.fails(m)
	case anywhere:
		return api.BalancerDraining, true
	default:
		return api.BalancerDetached, true
	}
}

// refusal says why some listener will not take an MCN, or nothing if all do.
func (a answer) refusal(m member) (reason string) {
	for _, published := range a {
		for _, refused := range published.Refused {
			if refused.Address == m.address {
				// Taking the greatest reason makes the result independent of the map's order, so the status does not flap.
				reason = max(reason, cmp.Or(refused.Reason, "no reason is given"))
			}
		}
	}
	return reason
}

func (a answer) status(members []member) api.BalancerStatus {
	status := api.BalancerStatus{Nodes: map[string]api.BalancerState{}}
	for _, m := range members {
		if confirmed, known := a.stateOf(m); known {
			status.Nodes[m.node] = confirmed
		}
	}
	if published := a[listenerAPI]; published.Host != "" {
		status.APIAddress = net.JoinHostPort(published.Host, strconv.Itoa(int(published.Port)))
	}
	status.ProxySources = a.proxySources()
	var problems []string
	for _, name := range []string{listenerAPI, listenerHTTP, listenerHTTPS} {
		if a[name].Error != "" {
			problems = append(problems, name+": "+a[name].Error)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(a)) {
		if complaint := a[name].complaint(members); complaint != "" {
			problems = append(problems, name+": "+complaint)
		}
	}
	for _, m := range members {
		if reason := a.refusal(m); reason != "" {
			problems = append(problems, fmt.Sprintf("it does not take %s: %s", m.node, reason))
		}
	}
	status.Error = shorten(strings.Join(problems, "; "))
	return status
}

// settled reports whether there is nothing for the balancer to finish.
func (a answer) settled(members []member) bool {
	for _, published := range a {
		if published.Host == "" && published.Error == "" {
			return false
		}
	}
	carriesAny := a.carriesAny()
	return !slices.ContainsFunc(members, func(m member) bool {
		confirmed, known := a.stateOf(m)
		registering := carriesAny && !known && a.refusal(m) == "" && !a.fails(m)
		return registering || confirmed == api.BalancerDraining
	})
}

// carriesAny is false if every listener is refused, as when the account may have no more balancers.
func (a answer) carriesAny() bool {
	for _, published := range a {
		if published.Error == "" {
			return true
		}
	}
	return false
}

// problem says why a listener's port is not where it was asked for, or nothing if it is.
func (p Published) problem(asked Listener) string {
	label := fmt.Sprintf("port %d/%s", asked.Port, asked.Protocol)
	switch {
	case p.Error != "":
		return label + ": " + p.Error
	case p.Host != "" && p.Port != asked.Port:
		return fmt.Sprintf("%s is in use on the balancer's machine, so it is published as port %d", label, p.Port)
	}
	return ""
}

func (a answer) ingressOf(service *corev1.Service) (ingress []corev1.LoadBalancerIngress, problems []string) {
	var hosts []string
	ports := map[string][]corev1.PortStatus{}
	for _, port := range service.Spec.Ports {
		listener, err := listenerOf(service, port)
		published := a[listener.Name].Published
		if err != nil {
			published = Published{Error: err.Error()}
		}
		if problem := published.problem(listener); problem != "" {
			problems = append(problems, problem)
		}
		if published.Error == "" && published.Host != "" {
			if ports[published.Host] == nil {
				hosts = append(hosts, published.Host)
			}
			ports[published.Host] = append(ports[published.Host], corev1.PortStatus{
				Port:     int32(published.Port),
				Protocol: port.Protocol,
			})
		}
	}
	for _, host := range hosts {
		entry := corev1.LoadBalancerIngress{Hostname: host, Ports: ports[host]}
		if _, err := netip.ParseAddr(host); err == nil {
			entry.Hostname = ""
			entry.IP = host
			entry.IPMode = new(corev1.LoadBalancerIPModeProxy)
		}
		ingress = append(ingress, entry)
	}
	return ingress, problems
}

func recordAnswer(d *state.Draft, members []member, a answer, sources []netip.Addr, warning string) {
	status := a.status(members)
	// A fixed order keeps a backend that lists them in any order from causing writes.
	for _, source := range slices.SortedFunc(slices.Values(sources), netip.Addr.Compare) {
		status.Sources = append(status.Sources, source.Unmap().String())
	}
	status.Error = cmp.Or(status.Error, shorten(warning))
	putFarm(d, status)
	putServices(d, a.ingressOf)
	for _, listener := range ingressListeners() {
		if problem := a[listener.Name].problem(listener); problem != "" {
			for _, ingress := range lookup.OwnIngresses(d) {
				events.WarnOnce(d, ingress, reasonNotPublished, shorten(problem))
			}
		}
	}
}

// recordFailure records a failed call. Each MCN keeps its last confirmed state, except Detached
// for one that the call was to attach, since the call may have taken effect.
func recordFailure(d *state.Draft, members []member, failure error) {
	status := lookup.Farm(d).Status.Balancer
	status.Error = shorten(failure.Error())
	status.Nodes = maps.Clone(status.Nodes)
	maps.DeleteFunc(status.Nodes, func(node string, confirmed api.BalancerState) bool {
		i := slices.IndexFunc(members, func(m member) bool { return m.node == node })
		return i < 0 || (confirmed == api.BalancerDetached && members[i].state == api.BalancerAttached)
	})
	putFarm(d, status)
}

// recordNoBalancer publishes each Service on the MCNs' own addresses, where their proxies serve it.
func recordNoBalancer(d *state.Draft, members []member) {
	status := api.BalancerStatus{Nodes: map[string]api.BalancerState{}}
	var ingress []corev1.LoadBalancerIngress
	for _, m := range members {
		if m.leaving {
			status.Nodes[m.node] = api.BalancerDetached
		} else if m.state != api.BalancerDetached {
			ingress = append(ingress, corev1.LoadBalancerIngress{
				IP:     m.address.String(),
				IPMode: new(corev1.LoadBalancerIPModeProxy),
			})
		}
	}
	putFarm(d, status)
	putServices(d, func(*corev1.Service) ([]corev1.LoadBalancerIngress, []string) { return slices.Clone(ingress), nil })
}

func putFarm(d *state.Draft, status api.BalancerStatus) {
	if farm := lookup.Farm(d); !equality.Semantic.DeepEqual(farm.Status.Balancer, status) {
		farm = state.Edit(farm)
		farm.Status.Balancer = status
		d.Put(farm, "the balancer changed")
	}
}

func putServices(d *state.Draft, ingressOf func(*corev1.Service) ([]corev1.LoadBalancerIngress, []string)) {
	for _, service := range lookup.PublishedServices(d) {
		var ingress []corev1.LoadBalancerIngress
		var problems []string
		if balanced(service) {
			ingress, problems = ingressOf(service)
		} else if service.Spec.Type == corev1.ServiceTypeLoadBalancer {
			continue
		}
		message := shorten(strings.Join(problems, "; "))
		was := conditions.Get(service.Status.Conditions, conditionPublished).Message
		if message == was && equality.Semantic.DeepEqual(ingress, service.Status.LoadBalancer.Ingress) {
			continue
		}
		service = state.Edit(service)
		service.Status.LoadBalancer.Ingress = ingress
		if message == "" {
			service.Status.Conditions = conditions.Remove(service.Status.Conditions, conditionPublished)
		} else if message != was {
			condition := metav1.Condition{
				Type: conditionPublished, Status: metav1.ConditionFalse, Reason: reasonNotPublished, Message: message,
			}
			service.Status.Conditions = conditions.Set(service.Status.Conditions, condition, d.Timestamp())
			events.Warning(d, service, reasonNotPublished, message)
		}
		d.Put(service, "its published address changed")
	}
}

func shorten(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), maxErrorLength)], "")
}
