package main

import (
	"runtime/debug"
	"time"

	"github.com/containerd/containerd/v2/plugins"
	"github.com/containerd/plugin"
)

// The shim tunes its garbage collector for a small heap, so it would collect while it starts its first container.
// That makes a pod's start a tenth slower, so the heap may grow for the shim's first second.
const (
	startGCPercent = 400
	startTime      = time.Second
)

// lateCollector is a plugin because those are run after the shim has tuned the collector.
func lateCollector() *plugin.Registration {
	return &plugin.Registration{Type: plugins.InternalPlugin, ID: "late-collector", InitFn: collectLater}
}

func collectLater(*plugin.InitContext) (any, error) {
	usual := debug.SetGCPercent(startGCPercent)
	timer := time.AfterFunc(startTime, func() {
		debug.SetGCPercent(usual)
		debug.FreeOSMemory()
	})
	return timer, nil
}
