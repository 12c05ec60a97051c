// Command mcnd-containerd-shim is containerd's shim for runc and crun, of the same version as the private
// containerd, which starts it. It is not a part of mcnd, as it runs for every container and must start quickly.
package main

import (
	"context"
	"os"

	"github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2/manager"
	_ "github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2/task/plugin" // the task service
	"github.com/containerd/containerd/v2/pkg/shim"
	"github.com/containerd/containerd/v2/plugins"
	"github.com/containerd/plugin/registry"
)

// processName is what ps, and mcnd, know every shim by. The kernel would cut the file's name to that of mcnd-containerd.
const processName = "containerd-shim"

func main() {
	_ = os.WriteFile("/proc/self/comm", []byte(processName), 0) // a process may always name itself
	registry.Register(lateCollector())
	shim.RunShim(context.Background(), manager.NewShimManager(plugins.RuntimeRuncV2))
}
