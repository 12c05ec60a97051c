package proxy

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/micro-cloud-node/mcn/mcn/api/sleeping"
)

// ServeHealthChecks answers on each Service's healthCheckNodePort, which tells
// a balancer whether this MCN has a pod for a Service whose policy is Local.
func (p *Proxy) ServeHealthChecks(ctx context.Context) error {
	servers := map[int32]*http.Server{}
	defer func() {
		for _, server := range servers {
			_ = server.Close()
		}
	}()
	complained := map[int32]bool{}
	for {
		model, changed := p.current()
		var retry <-chan time.Time
		for port, service := range model.checked {
			if servers[port] != nil {
				continue
			}
			listener, err := net.Listen("tcp4", fmt.Sprintf(":%d", port))
			if err != nil {
				if !complained[port] {
					p.config.Log.Warn("cannot serve a Service's health check", "service", service.Name, "error", err)
				}
				complained[port] = true
				retry = time.After(5 * time.Second)
				continue
			}
			servers[port] = &http.Server{
				Handler:           p.healthCheck(port),
				ReadHeaderTimeout: 5 * time.Second,
				IdleTimeout:       time.Minute,
			}
			go servers[port].Serve(listener) //nolint:errcheck // it ends when it is closed
		}
		for port, server := range servers {
			if model.checked[port] == nil {
				_ = server.Close()
				delete(servers, port)
			}
		}
		select {
		case <-changed:
		case <-retry:
		case <-ctx.Done():
			return nil
		}
	}
}

func (p *Proxy) healthCheck(port int32) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		var answer struct {
			LocalEndpoints int `json:"localEndpoints"`
		}
		model, _ := p.current()
		holds := false
		if service := model.checked[port]; service != nil {
			// While the Service sleeps, any MCN takes its requests.
			holds = sleeping.Wakes(service.Service)
			for _, backend := range service.Backends {
				holds = holds && !backend.Usable()
				if backend.Usable() && backend.NodeName == p.config.NodeName {
					answer.LocalEndpoints++
				}
			}
		}
		w.Header().Set("Content-Type", "application/json")
		if answer.LocalEndpoints == 0 && !holds {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_ = json.NewEncoder(w).Encode(answer) // the balancer may have hung up
	}
}
