// Package peer is the mutual-TLS port between MCNs. It carries the ledger's
// replication and HTTP calls, and on both it admits only listed members.
package peer

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/micro-cloud-node/mcn/farm/membership/trust"
	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

// The protocols on the port, as TLS negotiates them. HTTP routes carry their version in their path.
const (
	protocolHTTP = "http/1.1"
	protocolRaft = "mcn-raft/1"
)

const dialTimeout = 3 * time.Second

// ErrUnreachable marks a failure to connect, after which nothing was sent.
var ErrUnreachable = errors.New("cannot connect")

var errOtherMember = errors.New("another member has its address")

// Network dials and serves the other members.
type Network struct {
	// Members has the routes that only members may call. Public has those for machines that are not members yet.
	Members, Public *http.ServeMux

	keyring *trust.Keyring
	view    func() *state.View
	port    uint16
	// epoch is sent as the TLS server name. Members of different epochs have different ledgers, and do not speak.
	epoch string
	http  *http.Transport
	raft  *queue
	sent  atomic.Uint64

	directory *directory
}

// New returns the network of the keyring's member. Every member listens on the same port.
func New(keyring *trust.Keyring, view func() *state.View, port uint16) *Network {
	return inEpoch(keyring.Identity().Farm.Epoch, keyring, view, port)
}

// InEpoch returns a way to call the members of another epoch than this member's own.
func (n *Network) InEpoch(epoch trust.Epoch) http.RoundTripper {
	other := inEpoch(epoch, n.keyring, n.view, n.port)
	other.directory = n.directory
	return other
}

func inEpoch(epoch trust.Epoch, keyring *trust.Keyring, view func() *state.View, port uint16) *Network {
	n := &Network{
		Members: http.NewServeMux(), Public: http.NewServeMux(), keyring: keyring, view: view, port: port,
		raft: newQueue(), directory: &directory{moves: map[string]move{}, open: map[*line]struct{}{}},
	}
	n.epoch = fmt.Sprintf("epoch-%d-%s.mcn", epoch.Number, epoch.Founder)
	n.http = &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			id, _, _ := net.SplitHostPort(address)
			return n.dial(ctx, id, protocolHTTP)
		},
		// A follower may call the leader for each API request in hand. A call that finds no connection costs a handshake.
		MaxIdleConnsPerHost: 128,
		IdleConnTimeout:     30 * time.Second,
		DisableCompression:  true,
	}
	return n
}

// RoundTrip sends a request to the member that its URL names: see api.PeerURL.
func (n *Network) RoundTrip(request *http.Request) (*http.Response, error) {
	n.sent.Add(1)
	return n.http.RoundTrip(request)
}

// RequestsSent counts the HTTP calls to other members.
func (n *Network) RequestsSent() uint64 { return n.sent.Load() }

// DialRaft opens a replication stream to a member.
func (n *Network) DialRaft(ctx context.Context, memberID string) (net.Conn, error) {
	return n.dial(ctx, memberID, protocolRaft)
}

// RaftListener accepts the replication streams that members open.
func (n *Network) RaftListener() net.Listener { return n.raft }

func (n *Network) dial(ctx context.Context, memberID, protocol string) (net.Conn, error) {
	member := state.Get[*api.Member](n.view(), "", memberID)
	if member == nil {
		return nil, fmt.Errorf("%w to %s: the ledger lists no such member", ErrUnreachable, memberID)
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := n.connect(ctx, n.AddressOf(member), memberID, protocol)
	if err != nil {
		return nil, fmt.Errorf("%w to %s: %w", ErrUnreachable, member.Spec.NodeName, err)
	}
	return conn, nil
}

// clientTLS leaves verification to verify, because a member is known by its ID and never by a host name.
func clientTLS(protocol string, verify func(chain []*x509.Certificate) error) *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		NextProtos:         []string{protocol},
		InsecureSkipVerify: true,
		VerifyConnection:   func(s tls.ConnectionState) error { return verify(s.PeerCertificates) },
	}
}

func verifyMember(leaf *x509.Certificate, roots *x509.CertPool) (trust.Subject, error) {
	if _, err := leaf.Verify(x509.VerifyOptions{Roots: roots}); err != nil {
		return trust.Subject{}, fmt.Errorf("it is not of this farm: %w", err)
	}
	subject := trust.SubjectOf(leaf)
	if subject.Kind != trust.KindMember {
		return trust.Subject{}, errors.New("its certificate is not a member's")
	}
	return subject, nil
}

// ErrOtherFarm reports that a host's CA is not the one that a join token names.
var ErrOtherFarm = errors.New("its CA is not the one in the token, so the token is mistyped or is another farm's")

// JoinTransport is for a machine that is not a member yet. It speaks only to a member of the farm whose CA has the hash.
func JoinTransport(caHash string) *http.Transport {
	return &http.Transport{
		DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
		TLSHandshakeTimeout: dialTimeout,
		DisableKeepAlives:   true,
		TLSClientConfig: clientTLS(protocolHTTP, func(chain []*x509.Certificate) error {
			ca := chain[len(chain)-1]
			if trust.HashCA(ca.Raw) != caHash {
				return ErrOtherFarm
			}
			roots := x509.NewCertPool()
			roots.AddCert(ca)
			_, err := verifyMember(chain[0], roots)
			return err
		}),
	}
}
