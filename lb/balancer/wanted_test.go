package balancer

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestWhichPortsAreMeantForHTTP(t *testing.T) {
	for _, c := range []struct {
		port corev1.ServicePort
		want bool
	}{
		{corev1.ServicePort{Port: 80}, false},
		{corev1.ServicePort{Port: 3000, Name: "http"}, true},
		{corev1.ServicePort{Port: 3000, Name: "http-admin"}, true},
		{corev1.ServicePort{Port: 3000, AppProtocol: new("http")}, true},
		{corev1.ServicePort{Port: 3306}, false},
		{corev1.ServicePort{Port: 443, Name: "https"}, false},
		{corev1.ServicePort{Port: 80, Name: "http", AppProtocol: new("smtp")}, false},
	} {
		c.port.NodePort = 30000
		if listener, err := listenerOf(service("web"), c.port); err != nil || listener.HTTP != c.want {
			t.Errorf("%v gives %+v, %v", c.port, listener, err)
		}
	}
}
