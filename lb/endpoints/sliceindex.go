package endpoints

import (
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/micro-cloud-node/mcn/mcn/state"
)

// sliceIndex holds EndpointSlices under the key of their Service, in order of name.
type sliceIndex map[string][]*discoveryv1.EndpointSlice

func serviceKeyOf(slice *discoveryv1.EndpointSlice) string {
	return state.Key(slice.Namespace, slice.Labels[discoveryv1.LabelServiceName])
}

func managed(slice *discoveryv1.EndpointSlice) bool {
	return slice.Labels[discoveryv1.LabelManagedBy] == manager
}

func usersOwn(slice *discoveryv1.EndpointSlice) bool { return !managed(slice) }

// follow applies a change to an index of the slices that belong, and adds the Services that it concerns to a set.
func (x sliceIndex) follow(change state.Change, belongs func(*discoveryv1.EndpointSlice) bool, concerned map[string]bool) {
	was, is := state.Sides[*discoveryv1.EndpointSlice](change)
	if was != nil && belongs(was) {
		key := serviceKeyOf(was)
		if x[key], concerned[key] = removeByName(x[key], was), true; len(x[key]) == 0 {
			delete(x, key)
		}
	}
	if is != nil && belongs(is) {
		key := serviceKeyOf(is)
		x[key], concerned[key] = insertByName(x[key], is), true
	}
}
