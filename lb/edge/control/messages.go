// Package control is what mcnd and mcnd-edge say to each other, on a Unix socket that only root can reach.
//
// mcnd feeds only the mcnd-edge that is installed beside it. With one of another release it uses no more than the
// framing, a Hello's sockets and revision, SIGTERM, Notices and a Request's Farewell, so those must stay as they are.
package control

import (
	"log/slog"

	"github.com/micro-cloud-node/mcn/lb/dns/zone"
	"github.com/micro-cloud-node/mcn/lb/edge/proxyproto"
	"github.com/micro-cloud-node/mcn/lb/ingress/routing"
)

// Message is one frame. At most one of its pointers is set.
type Message struct {
	// Sockets name the descriptors that come with the frame, in their order.
	Sockets []Socket `json:"sockets,omitempty"`

	// mcnd-edge starts each connection with a Hello, answers each Request with a Reply, and may send a Notice at any time.
	Hello   *Hello   `json:"hello,omitempty"`
	Request *Request `json:"request,omitempty"`
	Reply   *Reply   `json:"reply,omitempty"`
	Notice  *Notice  `json:"notice,omitempty"`
}

// Hello comes with the sockets that the process serves.
type Hello struct {
	Setup Setup `json:"setup"`
	// Revision is that of the store when the process was last told anything.
	Revision uint64 `json:"revision"`
	// Retiring is true of a process that only finishes what it has.
	Retiring bool `json:"retiring,omitempty"`
}

// Setup does not change in the life of a process.
type Setup struct {
	DNS          zone.Settings `json:"dns"`
	AccessLogDir string        `json:"accessLogDir"`
	LogLevel     slog.Level    `json:"logLevel"`
}

// Request has what changed since the last one on its connection. An empty one asks whether the process still works.
type Request struct {
	// Setup is in the first request of a connection, which has the whole state.
	Setup    *Setup `json:"setup,omitempty"`
	Revision uint64 `json:"revision,omitempty"`
	// NewSockets says that the frame's sockets are all that are to be served.
	NewSockets bool               `json:"newSockets,omitempty"`
	Zone       *zone.Change       `json:"zone,omitempty"`
	Table      *routing.Table     `json:"table,omitempty"`
	Endpoints  *routing.Endpoints `json:"endpoints,omitempty"`
	Trust      *proxyproto.Trust  `json:"trust,omitempty"`
	// Metrics asks for them in the reply.
	Metrics bool `json:"metrics,omitempty"`
	// Farewell comes alone, and is all that a process is told once it has been replaced.
	Farewell *Farewell `json:"farewell,omitempty"`
}

// Farewell lets a replaced process finish the requests that it holds for sleepers. An empty one asks for its Notices.
type Farewell struct {
	// Woken is a port that a Notice named, and Addresses are where its pods now are.
	Woken     *routing.ServicePort `json:"woken,omitempty"`
	Addresses []string             `json:"addresses,omitempty"`
}

// Reply says that a request is in force, or why it is not.
type Reply struct {
	Error string `json:"error,omitempty"`
	// Metrics are in Prometheus' text format.
	Metrics string `json:"metrics,omitempty"`
}

// Notice is something that mcnd-edge tells of its own accord. A few are kept while mcnd is away.
type Notice struct {
	// Log is a line for mcnd's log.
	Log   string     `json:"log,omitempty"`
	Level slog.Level `json:"level,omitempty"`
	// Wake is a sleeping Service for which a request is held.
	Wake *routing.ServicePort `json:"wake,omitempty"`
}
