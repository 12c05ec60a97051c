package edge

import (
	"context"
	"errors"
	"os"
	"syscall"

	"github.com/micro-cloud-node/mcn/lb/edge/control"
	"github.com/micro-cloud-node/mcn/lb/ingress/routing"
)

// maxUnreadWakes bounds the queue of wakes that a retiring process has asked for. The process asks again for any that is dropped.
const maxUnreadWakes = 256

// retire has a process finish what it has. If it is hung, it is killed after a while.
func (s *Supervisor) retire(ctx context.Context, p *process) {
	_ = p.handle.Signal(syscall.SIGTERM) // it may have ended
	p.disconnect()
	go s.seeOut(ctx, p.path)
}

// seeOut stays connected to a retiring process until that ends, or ctx does.
func (s *Supervisor) seeOut(ctx context.Context, path string) {
	wakes := make(chan routing.ServicePort, maxUnreadWakes)
	p, err := connect(path, func(notice control.Notice) {
		s.notice(notice)
		if notice.Wake != nil && len(wakes) < cap(wakes) {
			wakes <- *notice.Wake
		}
	})
	if errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(path)
	}
	if err != nil {
		return
	}
	defer p.disconnect()
	// Copies of its sockets would keep the ports open.
	sockets := control.Sockets{}
	err = p.greet(context.WithoutCancel(ctx), sockets)
	sockets.Close()
	if errors.Is(err, errSilent) {
		_ = p.handle.Kill()
	}
	if err == nil {
		s.tellOfWoken(ctx, p, wakes)
	}
}

// tellOfWoken tells a retiring process, which is no longer fed, where the sleepers that it waits for have their pods.
// A process of a release that knows no Farewell refuses the first, or never asks for a wake.
func (s *Supervisor) tellOfWoken(ctx context.Context, p *process, wakes <-chan routing.ServicePort) {
	tell := func(news control.Farewell) error {
		_, err := p.ask(ctx, control.Request{Farewell: &news}, nil, startTicks)
		return err
	}
	if err := tell(control.Farewell{}); err != nil {
		return
	}
	awaited := map[routing.ServicePort]bool{}
	for {
		var moved <-chan struct{}
		if len(awaited) > 0 {
			_, moved = s.config.Proxy.Services()
		}
		for port := range awaited {
			pods, _ := s.config.Proxy.Endpoints(port.Namespace, port.Service, port.PortName)
			if len(pods) == 0 {
				continue
			}
			news := control.Farewell{Woken: &port}
			for _, pod := range pods {
				news.Addresses = append(news.Addresses, pod.String())
			}
			if err := tell(news); err != nil {
				return
			}
			delete(awaited, port)
		}
		select {
		case port := <-wakes:
			awaited[port] = true
		case <-moved:
		case <-p.ended:
			return
		case <-ctx.Done():
			return
		}
	}
}
