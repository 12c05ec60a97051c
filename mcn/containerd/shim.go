package containerd

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	shim "github.com/containerd/containerd/api/runtime/task/v2"
	"github.com/containerd/ttrpc"
	"k8s.io/apimachinery/pkg/types"
)

const shimPatience = 10 * time.Second

// endShim kills the shim of a pod that has no container left. A shim ends by itself with its last
// container, unless a create was cut short: containerd then forgets a container that the shim still counts.
func (r *Runtime) endShim(ctx context.Context, pod types.UID) {
	socket := fmt.Sprintf("/run/containerd/s/%x", sha256.Sum256([]byte(filepath.Join(r.socket(), Namespace, string(pod)))))
	defer os.Remove(socket)
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return
	}
	client := ttrpc.NewClient(conn)
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, shimPatience)
	defer cancel()
	// The two versions of the service agree on this call.
	for _, service := range []string{"containerd.task.v2.Task", "containerd.task.v3.Task"} {
		var reply shim.ConnectResponse
		if client.Call(ctx, service, "Connect", &shim.ConnectRequest{}, &reply) == nil && reply.ShimPid > 1 {
			_ = syscall.Kill(int(reply.ShimPid), syscall.SIGKILL) // it may have been on its way out
			return
		}
	}
}
