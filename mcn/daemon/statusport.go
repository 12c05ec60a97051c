package daemon

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

func wireStatusPort(n *node) error {
	n.metrics.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewGoCollector())
	n.statusMux.Handle("GET /metrics", promhttp.HandlerFor(n.metrics, promhttp.HandlerOpts{DisableCompression: true}))
	n.statusMux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") })
	server := &http.Server{Handler: n.statusMux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	n.run("status port", func(ctx context.Context) error {
		defer context.AfterFunc(ctx, func() { _ = server.Close() })()
		return server.Serve(n.statusListener)
	})
	return nil
}
