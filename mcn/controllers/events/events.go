// Package events records Kubernetes Events, and drops the old ones.
package events

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/micro-cloud-node/mcn/mcn/state"
)

const (
	lifetime   = time.Hour
	maxKept    = 1000
	maxMessage = 1024
	// maxNamePrefix leaves room in an object name for the hash.
	maxNamePrefix = 236

	// labelLasting marks the Events of WarnOnce. A controller records such an Event again as soon as it is pruned, so
	// they are capped at maxLasting: otherwise pruning and recording could go on for ever.
	labelLasting = "mcn.io/lasting"
	maxLasting   = maxKept / 2
)

// Normal records something that happened to an object as intended.
func Normal(d *state.Draft, about state.Object, reason, message string) {
	record(d, about, corev1.EventTypeNormal, reason, message)
}

// Warning records something that went wrong with an object.
func Warning(d *state.Draft, about state.Object, reason, message string) {
	record(d, about, corev1.EventTypeWarning, reason, message)
}

// WarnOnce records a warning unless an equal one is stored. A controller can call it on
// every run for a fault that persists, without writing each time.
func WarnOnce(d *state.Draft, about state.Object, reason, message string) {
	kind := d.Schema().TypeOf(&corev1.Event{})
	if namespace, name := eventKey(about, reason, message); d.Entry(kind, namespace, name) != nil {
		return
	}
	lasting := 0
	for entry := range d.Entries(kind, "") {
		if _, is := entry.Meta().GetLabels()[labelLasting]; is {
			lasting++
		}
	}
	if lasting < maxLasting {
		record(d, about, corev1.EventTypeWarning, reason, message).Labels = map[string]string{labelLasting: ""}
	}
}

// eventKey derives an Event's name from its subject, reason and message, so that a repeat finds the stored Event.
func eventKey(about state.Object, reason, message string) (namespace, name string) {
	hash := fnv.New64a()
	_, _ = fmt.Fprintln(hash, about.GetUID(), reason, message)
	namespace = cmp.Or(about.GetNamespace(), metav1.NamespaceDefault)
	return namespace, fmt.Sprintf("%.*s.%016x", maxNamePrefix, about.GetName(), hash.Sum64())
}

// record raises the count of an equal Event where there is one. Every call is a
// write, so a planner records an Event only along with the change that it tells of.
func record(d *state.Draft, about state.Object, severity, reason, message string) *corev1.Event {
	namespace, name := eventKey(about, reason, message)
	if len(message) > maxMessage {
		message = strings.ToValidUTF8(message[:maxMessage], "")
	}
	now := metav1.NewTime(d.Now)

	event := state.Get[*corev1.Event](d, namespace, name)
	if event != nil {
		event = state.Edit(event)
	} else {
		gvk := d.Schema().TypeOf(about).GVK
		event = &corev1.Event{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: d.NewUID(), CreationTimestamp: now},
			InvolvedObject: corev1.ObjectReference{
				APIVersion: gvk.GroupVersion().String(), Kind: gvk.Kind,
				Namespace: about.GetNamespace(), Name: about.GetName(), UID: about.GetUID(),
			},
			Type: severity, Reason: reason, Message: message, FirstTimestamp: now,
			Source: corev1.EventSource{Component: "mcnd"}, ReportingController: "mcnd",
		}
	}
	event.Count++
	event.LastTimestamp = now
	d.Put(event, reason)
	return event
}
