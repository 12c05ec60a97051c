package apiserver

import (
	corev1 "k8s.io/api/core/v1"
)

// interactive lists the subresources of a pod that let a client act inside it.
var interactive = []string{"exec", "attach", "portforward"}

// stream serves a pod's log or an interactive subresource, from whichever MCN runs the pod.
func (s *Server) stream(q *request) error {
	pod, err := q.find(q.view)
	if err != nil {
		return err
	}
	ctx, cancel := s.untilStopped(q)
	defer cancel()
	return s.config.Streams.Serve(q.w, q.http.WithContext(ctx), pod.(*corev1.Pod), q.Subresource)
}
