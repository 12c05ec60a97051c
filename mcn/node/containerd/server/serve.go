package server

import (
	"context"
	"fmt"
	"os"

	"github.com/containerd/containerd/v2/defaults"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/sys"
	"github.com/containerd/plugin"
	"github.com/containerd/ttrpc"
	"github.com/coreos/go-systemd/v22/daemon"
	"google.golang.org/grpc"
)

type grpcService interface {
	Register(*grpc.Server) error
}

type ttrpcService interface {
	RegisterTTRPC(*ttrpc.Server) error
}

// serve answers mcnd and ctr by gRPC, and shims by ttrpc, until either fails.
func serve(ctx context.Context, at paths, loaded *plugin.Set) error {
	forClients := grpc.NewServer(
		grpc.MaxRecvMsgSize(defaults.DefaultMaxRecvMsgSize),
		grpc.MaxSendMsgSize(defaults.DefaultMaxSendMsgSize),
		grpc.UnaryInterceptor(passNamespace),
	)
	forShims, err := ttrpc.NewServer(ttrpc.WithServerHandshaker(ttrpc.UnixSocketRequireSameUser()))
	if err != nil {
		return err
	}
	for _, started := range loaded.GetAll() {
		if err := register(started, forClients, forShims); err != nil {
			return fmt.Errorf("serve %s: %w", started.Registration.URI(), err)
		}
	}
	clients, err := sys.GetLocalListener(at.socket, os.Geteuid(), os.Getegid())
	if err != nil {
		return fmt.Errorf("listen at %s: %w", at.socket, err)
	}
	shims, err := sys.GetLocalListener(at.eventSocket(), os.Geteuid(), os.Getegid())
	if err != nil {
		return fmt.Errorf("listen at %s: %w", at.eventSocket(), err)
	}
	// This unsets NOTIFY_SOCKET too, which the OCI runtime would hand to containers.
	if _, err := daemon.SdNotify(true, daemon.SdNotifyReady); err != nil {
		return fmt.Errorf("tell systemd that containerd is ready: %w", err)
	}
	failed := make(chan error)
	go func() { failed <- forClients.Serve(clients) }()
	go func() { failed <- forShims.Serve(ctx, shims) }()
	return <-failed
}

func register(started *plugin.Plugin, forClients *grpc.Server, forShims *ttrpc.Server) error {
	instance, _ := started.Instance() // only a snapshotter may have failed, and it is no service
	if service, ok := instance.(grpcService); ok {
		if err := service.Register(forClients); err != nil {
			return err
		}
	}
	if service, ok := instance.(ttrpcService); ok {
		return service.RegisterTTRPC(forShims)
	}
	return nil
}

// passNamespace puts a call's namespace where the calls that it makes to a shim take theirs from.
func passNamespace(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	if namespace, found := namespaces.Namespace(ctx); found {
		ctx = namespaces.WithNamespace(ctx, namespace)
	}
	return handle(ctx, request)
}
