package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/micro-cloud-node/mcn/farm/localcloud/lab"
	"github.com/micro-cloud-node/mcn/mcn/api/sleeping"
	"github.com/micro-cloud-node/mcn/mcn/backend"
	"github.com/micro-cloud-node/mcn/test/harness"
	"github.com/micro-cloud-node/mcn/test/load"
	"github.com/micro-cloud-node/mcn/test/poll"
)

const (
	edgeBinDir = "/var/lib/programs"
	edgeName   = "web.default.svc.cluster.local."
)

// edgeWeb has no probe, which a starved machine could fail.
const edgeWeb = `
{apiVersion: v1, kind: Pod, metadata: {name: web, labels: {app: web}}, spec: {containers: [{name: web, image: "localhost/web:1"}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}}
---
`

// edgeRig is a farm of one whose programs can be replaced, with the pod web at shop.test.
type edgeRig struct {
	*harness.Farm
	host   *harness.Host
	client *harness.Client
	// balancer is the host of the farm's balancer, if it has one.
	balancer *harness.Host
}

func newEdgeRig(t *testing.T) *edgeRig {
	r := &edgeRig{Farm: harness.NewFarm(t, 0)}
	r.host = r.AddHost(t, "h1", lab.Size{})
	r.Hosts = append(r.Hosts, r.host)
	r.host.BinDir = edgeBinDir
	r.install(t)
	r.host.Start(t)
	r.host.AwaitReady(t)
	r.client = r.host.API(t)
	if running := edgeProcesses(r.host); len(running) > 0 {
		t.Errorf("with no pod and no Ingress, mcnd-edge runs as %v", running)
	}
	r.client.ImportStock(t)
	r.client.Apply(t, edgeWeb+ingressTo("shop", "shop.test", "", ""))
	ingressAwait(t, r.Farm, "http://shop.test", http.StatusOK, nil)
	return r
}

// install puts new files in the programs' places, as a package manager does.
func (r *edgeRig) install(t *testing.T) {
	r.host.Run(t, "sh", "-ec", `mkdir -p "$1"; install "$0"/mcnd "$0"/mcnd-* "$1"`, harness.Source("bin"), edgeBinDir)
}

func edgeProcesses(h *harness.Host) []string {
	pids, _ := h.Try("pidof", "mcnd-edge") // it fails if there is none
	return strings.Fields(pids)
}

func (r *edgeRig) awaitNewProcess(t *testing.T, before []string) {
	t.Helper()
	poll.Until(t, "a new mcnd-edge", func() bool {
		return slices.ContainsFunc(edgeProcesses(r.host), func(pid string) bool { return !slices.Contains(before, pid) })
	})
}

// edgeLookUp asks once, at the address that pods use.
func edgeLookUp(h *harness.Host, network, name string) error {
	ctx, cancel := context.WithTimeout(context.Background(), poll.Patience)
	defer cancel()
	conn, err := h.Machine.DialContext(ctx, network, "10.68.0.10:53")
	if err != nil {
		return err
	}
	defer conn.Close()
	client := dns.Client{Timeout: poll.Patience}
	reply, _, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion(name, dns.TypeA), &dns.Conn{Conn: conn})
	if err != nil {
		return fmt.Errorf("over %s: %w", network, err)
	}
	return poll.Expect(len(reply.Answer) == 1, "over %s: %s", network, reply)
}

// edgeLoad is requests and look-ups, none of which is ever sent twice.
type edgeLoad struct {
	streams map[string]*load.Stream
	stop    context.CancelFunc
	asking  sync.WaitGroup
}

func (r *edgeRig) load(t *testing.T, perSecond int) *edgeLoad {
	config := load.Config{
		URL: "http://shop.test", PerSecond: perSecond, NoRetry: true, Timeout: poll.Patience,
		// A connection that idles may be closed just as a request is sent on it, so a slow stream has only one.
		Connections: perSecond / 20,
		Dial:        ingressDialer(r.host, r.Lab.Network),
	}
	l := &edgeLoad{streams: map[string]*load.Stream{"new": load.Start(config)}}
	config.KeepAlive = true
	l.streams["kept alive"] = load.Start(config)
	if r.balancer != nil {
		config.Dial = ingressDialer(r.balancer, r.Lab.Network)
		l.streams["balanced"] = load.Start(config)
	}
	ctx, stop := context.WithTimeout(t.Context(), 5*time.Minute)
	l.stop = stop
	for _, network := range []string{"udp", "tcp"} {
		l.asking.Go(func() {
			asked := 0
			for ; ctx.Err() == nil; asked++ {
				if err := edgeLookUp(r.host, network, edgeName); err != nil {
					t.Errorf("a look-up failed at %s: %v", time.Now().Format(time.StampMilli), err)
				}
				time.Sleep(time.Second / time.Duration(perSecond))
			}
			t.Logf("%d look-ups over %s", asked, network)
		})
	}
	t.Cleanup(l.end)
	return l
}

func (l *edgeLoad) end() {
	l.stop()
	l.asking.Wait()
	for _, stream := range l.streams {
		stream.Stop()
	}
}

func (l *edgeLoad) check(t *testing.T) {
	t.Helper()
	l.end()
	for name, stream := range l.streams {
		result := stream.Stop()
		t.Logf("%s connections: %s", name, result)
		if result.Failed > 0 {
			t.Fail()
		}
	}
}

// hold opens a WebSocket and a download through the ingress. The function that it returns passes a line through each.
func (r *edgeRig) hold(t *testing.T) (check func()) {
	lines := make(chan string)
	listener, err := r.Lab.Listen("tcp4", trafficLabIP+":8099")
	harness.Must(t, err)
	server := &http.Server{ReadHeaderTimeout: poll.Patience, Handler: edgeSlowServer(lines)}
	go server.Serve(listener) //nolint:errcheck // it ends when it is closed
	t.Cleanup(func() { server.Close() })
	r.client.Apply(t, `{apiVersion: v1, kind: Service, metadata: {name: slow}, spec: {type: ExternalName, externalName: `+trafficLabIP+`}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: slow}, spec: {rules: [{host: slow.test, http: {paths: [
  {path: /, pathType: Prefix, backend: {service: {name: slow, port: {number: 8099}}}}]}}]}}`)
	ingressAwait(t, r.Farm, "http://slow.test", http.StatusOK, nil)
	client := &http.Transport{DialContext: ingressDialer(r.host, r.Lab.Network), DisableCompression: true}
	open := func(path string, header http.Header) io.ReadCloser {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://slow.test"+path, nil)
		harness.Must(t, err)
		request.Header = header
		response, err := client.RoundTrip(request)
		harness.Must(t, err)
		t.Cleanup(func() { response.Body.Close() })
		return response.Body
	}
	socket := open("/socket", http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}).(io.ReadWriteCloser)
	download := open("/download", http.Header{})
	return func() {
		t.Helper()
		const line = "still here\n"
		_, err := io.WriteString(socket, line)
		harness.Must(t, err)
		select {
		case lines <- line:
		case <-time.After(poll.Patience):
			t.Fatal("the download has ended")
		}
		for name, from := range map[string]io.Reader{"WebSocket": socket, "download": download} {
			if got, err := bufio.NewReader(from).ReadString('\n'); got != line {
				t.Fatalf("the %s gave %q, %v", name, got, err)
			}
		}
	}
}

func edgeSlowServer(lines <-chan string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		switch r.URL.Path {
		case "/socket":
			conn, _, err := control.Hijack()
			if err != nil {
				return
			}
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(conn, conn)
		case "/download":
			for control.Flush() == nil {
				select {
				case line := <-lines:
					fmt.Fprint(w, line)
				case <-r.Context().Done():
					return
				}
			}
		}
	}
}

// outlive stops and kills mcnd by turns, and then upgrades the programs.
func (r *edgeRig) outlive(t *testing.T, restarts, perSecond int) {
	checkHeld := r.hold(t)
	traffic := r.load(t, perSecond)
	served := func() {
		for _, stream := range traffic.streams {
			trafficAwaitMore(t, stream, perSecond/5)
		}
		harness.Must(t, edgeLookUp(r.host, "udp", edgeName))
		checkHeld()
	}
	for i := range restarts {
		if i%2 == 0 {
			r.host.Stop(t)
		} else {
			r.host.Kill(t)
		}
		served()
		r.host.Restart(t)
		r.host.AwaitReady(t)
	}
	before := edgeProcesses(r.host)
	r.install(t)
	r.host.Restart(t)
	r.host.AwaitReady(t)
	r.awaitNewProcess(t, before)
	served()
	traffic.check(t)
}

// upgradeWhileHolding keeps a sleeper's pod from starting until the process that holds its request has been replaced.
func (r *edgeRig) upgradeWhileHolding(t *testing.T) {
	app := sleeper{name: "wiki", after: "1s"}
	r.client.Apply(t, app.deployment()+app.ingress(""))
	app.awaitAsleep(t, r.client)
	r.client.Kubectl(t, "cordon", "h1")
	answered := make(chan error, 1)
	go func() { answered <- app.get(r.Lab.Network, r.host.IP) }()
	poll.Until(t, "the request to wake it", func() bool { return !sleeping.Asleep(app.read(t, r.client)) })

	before := edgeProcesses(r.host)
	r.install(t)
	r.host.Restart(t)
	r.host.AwaitReady(t)
	poll.Until(t, "the old mcnd-edge to let go of its port", func() bool {
		holders := r.host.Run(t, "ss", "-Hltnp", "sport = :80")
		return !slices.ContainsFunc(before, func(pid string) bool { return strings.Contains(holders, "pid="+pid+",") })
	})
	r.client.Kubectl(t, "uncordon", "h1")
	harness.Must(t, <-answered)
}

func TestIngressAndDNSOutliveTheDaemon(t *testing.T) {
	t.Parallel()
	r := newEdgeRig(t)
	t.Run("restarts and an upgrade", func(t *testing.T) { r.outlive(t, 2, 20) })
	t.Run("a held request and an upgrade", r.upgradeWhileHolding)

	before := edgeProcesses(r.host)
	// The one that was replaced may end first.
	_, _ = r.host.Try(append([]string{"kill", "-KILL"}, before...)...)
	r.awaitNewProcess(t, before)
	harness.Must(t, edgeLookUp(r.host, "udp", edgeName))
	ingressAwait(t, r.Farm, "http://shop.test", http.StatusOK, nil)

	r.client.Mcnctl(t, "farm", "set", "ingress.enabled=false")
	poll.Eventually(t, "the ports to be free", func() error {
		listening := r.host.Run(t, "ss", "-Hltn", "sport = :80 or sport = :443")
		return poll.Expect(listening == "", "%s", listening)
	})
	harness.Must(t, edgeLookUp(r.host, "udp", edgeName))

	r.host.Stop(t)
	r.host.Run(t, "mcnd", "--only", "clear")
	poll.Until(t, "mcnd-edge to be gone", func() bool { return len(edgeProcesses(r.host)) == 0 })
}

func TestLongTwentyRestartsAndAnUpgradeFailNothing(t *testing.T) {
	r := newEdgeRig(t)
	r.balancer = r.AddHost(t, "balancer", lab.Size{})
	balancerUse(t, r.client, startBalancer(t, backend.BuiltinBalancer, r.balancer))
	poll.Eventually(t, "the balancer to serve", func() error {
		_, _, err := ingressGet(r.Farm, r.balancer, "http://shop.test", nil)
		return err
	})
	t.Run("under load", func(t *testing.T) { r.outlive(t, 20, 200) })
	poll.Until(t, "the old mcnd-edge to end with its last connection", func() bool { return len(edgeProcesses(r.host)) == 1 })
}

func TestLongTheEdgeIsReplacedWhenHungAndEndsWhenIdle(t *testing.T) {
	r := newEdgeRig(t)
	for _, daemonDown := range []bool{false, true} {
		hung := edgeProcesses(r.host)
		if daemonDown {
			r.host.Kill(t)
		}
		r.host.Run(t, "kill", "-STOP", hung[0])
		if daemonDown {
			r.host.Restart(t)
			r.host.AwaitReady(t)
		}
		harness.Must(t, edgeLookUp(r.host, "udp", edgeName))
		ingressAwait(t, r.Farm, "http://shop.test", http.StatusOK, nil)
		poll.Until(t, "the hung process to be killed", func() bool { return !slices.Contains(edgeProcesses(r.host), hung[0]) })
	}

	r.client.Kubectl(t, "delete", "ingress/shop", "pod/web")
	poll.Until(t, "mcnd-edge to end", func() bool { return len(edgeProcesses(r.host)) == 0 })
	harness.Must(t, edgeLookUp(r.host, "udp", edgeName))

	// Another program on port 443 stops the ingress alone, and only until it leaves.
	other, err := r.host.Machine.Listen("tcp", net.JoinHostPort("", "443"))
	harness.Must(t, err)
	r.client.Apply(t, edgeWeb+ingressTo("shop", "shop.test", "", ""))
	workloadAwait(t, r.client, "PortInUse", "get", "events", "--field-selector=reason=PortInUse", "-o", "jsonpath={.items[0].reason}")
	harness.Must(t, edgeLookUp(r.host, "udp", edgeName))
	harness.Must(t, other.Close())
	ingressAwait(t, r.Farm, "http://shop.test", http.StatusOK, nil)
}
