// Package containerd runs containers through containerd's native client. It uses
// the system's containerd or supervises a private one, and holds no pod policy.
package containerd

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/moby/locker"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/apimachinery/pkg/types"

	"github.com/micro-cloud-node/mcn/mcn/node/containerd/cgroup"
	"github.com/micro-cloud-node/mcn/mcn/node/freezer"
	"github.com/micro-cloud-node/mcn/mcn/node/kubelet/container"
)

const (
	// Namespace is the containerd namespace of all MCN's images and containers.
	Namespace = "mcn"

	systemSocket = "/run/containerd/containerd.sock"
	runDir       = "/run/mcn/containerd"
	cgroupMount  = "/sys/fs/cgroup"
	shimProgram  = "containerd-shim-runc-v2"
	shimRuntime  = "io.containerd.runc.v2"
)

// Runtime is this machine's containerd.
type Runtime struct {
	choice       choice
	dataDir      string
	ociProgram   string
	client       *client.Client
	conn         *grpc.ClientConn
	log          *slog.Logger
	healthChecks chan struct{}
	cgroups      *cgroup.Tree
	freezer      freezer.Freezer
	podLocks     locker.Locker
	shims        shimPool
	shimChecks   sync.Map // of the pods whose shim is being checked
	warn         func(pod types.UID, reason, message string)
	// lingering counts the commands that have exited and whose background processes still hold their output open.
	lingering atomic.Int32
	images    digestCache[container.Image]
	accounts  digestCache[accounts]
}

// New chooses a containerd, or recalls the choice made for this data folder. It starts nothing: see Run.
func New(dataDir string, log *slog.Logger) (*Runtime, error) {
	ociProgram, err := findOCIProgram()
	if err != nil {
		return nil, err
	}
	chosen, err := choose(dataDir)
	if err != nil {
		return nil, err
	}
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, fmt.Errorf("pods need a kernel with cgroups: %w", err)
	}
	r := &Runtime{
		choice: chosen, dataDir: dataDir, ociProgram: ociProgram, log: log, healthChecks: make(chan struct{}, 1),
		cgroups: cgroup.Find(cgroupMount, string(membership)),
	}
	r.shims.dir = podsDir
	r.freezer.Locate = r.freezerOf
	r.client, err = client.New(r.socket(), client.WithDefaultNamespace(Namespace), client.WithDefaultRuntime(shimRuntime),
		client.WithDialOpts([]grpc.DialOption{
			grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithIdleTimeout(0),
			grpc.WithChainUnaryInterceptor(r.watchCall),
			// A call made while containerd restarts waits for it.
			grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
			// The back-off is gentle because it is never reset: ResetConnectBackoff races with a new connection.
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1.2, MaxDelay: time.Second},
				MinConnectTimeout: 20 * time.Second,
			}),
		}))
	if err != nil {
		return nil, fmt.Errorf("connect to containerd at %s: %w", r.socket(), err)
	}
	r.conn = r.client.Conn().(*grpc.ClientConn)
	return r, nil
}

// Client is connected to containerd, with Namespace as its default.
func (r *Runtime) Client() *client.Client { return r.client }

// Snapshotter names the snapshotter that images must be unpacked into.
func (r *Runtime) Snapshotter() string { return r.choice.Snapshotter }

func (r *Runtime) socket() string {
	if r.choice.Private {
		return privateSocket
	}
	return systemSocket
}

// AwaitReady returns once containerd answers.
func (r *Runtime) AwaitReady(ctx context.Context) error {
	for {
		state := r.conn.GetState()
		if state == connectivity.Ready {
			return nil
		}
		r.conn.Connect()
		if !r.conn.WaitForStateChange(ctx, state) {
			return fmt.Errorf("wait for containerd at %s: %w", r.socket(), context.Cause(ctx))
		}
	}
}
