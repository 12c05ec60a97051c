package env

import (
	"cmp"
	"net"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/micro-cloud-node/mcn/mcn/state"
)

// serviceVariables are the service links: for the API's Service, and for those of the pod's namespace unless
// enableServiceLinks is false.
func serviceVariables(r state.Reader, pod *corev1.Pod) Variables {
	variables := Variables{}
	var text joiner
	if service := state.Get[*corev1.Service](r, metav1.NamespaceDefault, "kubernetes"); service != nil {
		variables.addService(service, &text)
	}
	if links := pod.Spec.EnableServiceLinks; links == nil || *links {
		for _, service := range state.List[*corev1.Service](r, pod.Namespace) {
			variables.addService(service, &text)
		}
	}
	return variables
}

func (v Variables) addService(service *corev1.Service, text *joiner) {
	ip := service.Spec.ClusterIP
	if ip == "" || ip == corev1.ClusterIPNone {
		return
	}
	prefix := variableName(service.Name)
	v[text.join(prefix, "_SERVICE_HOST")] = ip
	for i, port := range service.Spec.Ports {
		number := text.join(strconv.Itoa(int(port.Port)))
		protocol := string(cmp.Or(port.Protocol, corev1.ProtocolTCP))
		scheme := text.join(strings.ToLower(protocol))
		url := text.join(scheme, "://", net.JoinHostPort(ip, number))
		if i == 0 {
			v[text.join(prefix, "_SERVICE_PORT")] = number
			v[text.join(prefix, "_PORT")] = url
		}
		if port.Name != "" {
			v[text.join(prefix, "_SERVICE_PORT_", variableName(port.Name))] = number
		}
		link := text.join(prefix, "_PORT_", number, "_", protocol)
		v[link] = url
		v[text.join(link, "_PROTO")] = scheme
		v[text.join(link, "_PORT")] = number
		v[text.join(link, "_ADDR")] = ip
	}
}

func variableName(name string) string { return strings.ToUpper(strings.ReplaceAll(name, "-", "_")) }
