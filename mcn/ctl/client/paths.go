package client

import (
	"net/url"

	"github.com/micro-cloud-node/mcn/mcn/kinds"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

// Path addresses an object, or a collection when name is empty. An empty namespace means all of them.
func Path(kind *kinds.Kind, namespace, name string) string {
	path := "/apis/" + kind.GVK.GroupVersion().String()
	if kind.GVK.Group == "" {
		path = "/api/" + kind.GVK.Version
	}
	if kind.Namespaced && namespace != "" {
		path += "/namespaces/" + url.PathEscape(namespace)
	}
	path += "/" + kind.Resource
	if name != "" {
		path += "/" + url.PathEscape(name)
	}
	return path
}

// PathOf is Path for the kind of T.
func PathOf[T state.Object](namespace, name string) string {
	var none T
	return Path(kinds.For(none), namespace, name)
}
