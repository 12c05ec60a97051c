package main

import (
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/micro-cloud-node/mcn/test/conformance"
)

// client is a real server as a conformance.Server.
type client struct {
	dynamic dynamic.Interface
	plain   rest.Interface
	version string
}

func newClient(s *server) (*client, error) {
	config, err := clientcmd.BuildConfigFromFlags("", s.kubeconfig)
	if err != nil {
		return nil, err
	}
	config.Dial, config.QPS, config.WarningHandler = s.host.DialContext, -1, rest.NoWarnings{}
	discoverer := discovery.NewDiscoveryClientForConfigOrDie(config)
	version, err := discoverer.ServerVersion()
	if err != nil {
		return nil, err
	}
	return &client{dynamic.NewForConfigOrDie(config), discoverer.RESTClient(), version.GitVersion}, nil
}

func (c *client) resource(obj *conformance.Object) dynamic.ResourceInterface {
	kind := conformance.KindOf(obj)
	return c.dynamic.Resource(kind.GVK.GroupVersion().WithResource(kind.Resource)).Namespace(obj.GetNamespace())
}

func groupPath(obj *conformance.Object) string {
	if obj.GroupVersionKind().Group == "" {
		return "api/" + obj.GetAPIVersion()
	}
	return "apis/" + obj.GetAPIVersion()
}

func (c *client) Table(obj *conformance.Object) (table metav1.Table, err error) {
	kind := conformance.KindOf(obj)
	text, err := c.plain.Get().AbsPath(groupPath(obj)).NamespaceIfScoped(obj.GetNamespace(), kind.Namespaced).
		Resource(kind.Resource).Name(obj.GetName()).SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").DoRaw(context.Background())
	if err == nil {
		err = json.Unmarshal(text, &table)
	}
	return table, err
}

func (c *client) Create(obj *conformance.Object, dry bool) conformance.Outcome {
	options := metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict}
	if dry {
		options.DryRun = []string{metav1.DryRunAll}
	}
	answer, err := c.resource(obj).Create(context.Background(), obj, options)
	return conformance.Outcome{Object: answer, Refusal: err}
}

func (c *client) Update(obj *conformance.Object) conformance.Outcome {
	// A PUT creates some kinds when they are missing, which is no part of an update's rules.
	_, err := c.resource(obj).Get(context.Background(), obj.GetName(), metav1.GetOptions{})
	if err == nil {
		obj, err = c.resource(obj).Update(context.Background(), obj, metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}})
	}
	return conformance.Outcome{Object: obj, Refusal: err}
}
