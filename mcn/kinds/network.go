package kinds

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/micro-cloud-node/mcn/mcn/api/lookup"
	"github.com/micro-cloud-node/mcn/mcn/kinds/admit"
	"github.com/micro-cloud-node/mcn/mcn/kinds/columns"
	"github.com/micro-cloud-node/mcn/mcn/kinds/defaults"
	"github.com/micro-cloud-node/mcn/mcn/kinds/support"
	"github.com/micro-cloud-node/mcn/mcn/kinds/validate"
)

func networkKinds() []*Kind {
	networking := networkingv1.SchemeGroupVersion
	return []*Kind{
		define(entry[*corev1.Service]{
			group:          core,
			resource:       "services",
			shortNames:     []string{"svc"},
			inAll:          true,
			tags:           lookup.ServiceTags,
			name:           apivalidation.NameIsDNS1035Label,
			defaults:       defaults.Service,
			admit:          admit.Service,
			allocate:       admit.ServiceAddresses,
			validate:       validate.Service,
			validateStatus: validate.ServiceStatus,
			warn:           support.Service,
			columns:        columns.Service(),
			fields: func(s *corev1.Service) fields.Set {
				return fields.Set{"spec.clusterIP": s.Spec.ClusterIP, "spec.type": string(s.Spec.Type)}
			},
		}),
		define(entry[*corev1.Endpoints]{ //nolint:staticcheck // deprecated, and still served
			group:      core,
			resource:   "endpoints",
			shortNames: []string{"ep"},
			defaults:   defaults.Endpoints,
			validate:   validate.Endpoints,
			columns:    columns.Endpoints(),
		}),
		define(entry[*discoveryv1.EndpointSlice]{
			group:    discoveryv1.SchemeGroupVersion,
			resource: "endpointslices",
			defaults: defaults.EndpointSlice,
			validate: validate.EndpointSlice,
			warn:     support.EndpointSlice,
			columns:  columns.EndpointSlice(),
			changed: func(s, old *discoveryv1.EndpointSlice) bool {
				return !maps.Equal(s.Labels, old.Labels) ||
					!equality.Semantic.DeepEqual(s.Endpoints, old.Endpoints) || !equality.Semantic.DeepEqual(s.Ports, old.Ports)
			},
		}),
		define(entry[*networkingv1.Ingress]{
			group:      networking,
			resource:   "ingresses",
			shortNames: []string{"ing"},
			admit:      admit.Ingress,
			allocate:   admit.IngressRoutes,
			changed:    specChanged[*networkingv1.Ingress],
			validate:   validate.Ingress,
			warn:       support.Ingress,
			advise:     support.Exposure,
			columns:    columns.Ingress(),
		}),
		define(entry[*networkingv1.IngressClass]{
			group:       networking,
			resource:    "ingressclasses",
			clusterWide: true,
			defaults:    defaults.IngressClass,
			changed:     specChanged[*networkingv1.IngressClass],
			validate:    validate.IngressClass,
			warn:        support.IngressClass,
			columns:     columns.IngressClass(),
		}),
		define(entry[*networkingv1.NetworkPolicy]{
			group:      networking,
			resource:   "networkpolicies",
			shortNames: []string{"netpol"},
			cold:       true,
			defaults:   defaults.NetworkPolicy,
			changed:    specChanged[*networkingv1.NetworkPolicy],
			validate:   validate.NetworkPolicy,
			warn:       support.NetworkPolicy,
			columns:    columns.NetworkPolicy(),
		}),
	}
}
