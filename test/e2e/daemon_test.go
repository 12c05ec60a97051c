package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/micro-cloud-node/mcn/farm/localcloud/lab"
	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/test/harness"
	"github.com/micro-cloud-node/mcn/test/poll"
)

// daemonRefuses requires a command to fail with one line that holds a text.
func daemonRefuses(t *testing.T, h *harness.Host, want string, command ...string) {
	t.Helper()
	output, err := h.Try(command...)
	if err == nil || strings.Count(output, "\n") != 1 || !strings.Contains(output, want) {
		t.Errorf("%q printed %q, want one line with %q and a failure", command, output, want)
	}
}

func TestDaemonRefusesBadInputAndChangesNothing(t *testing.T) {
	t.Parallel()
	f := harness.NewFarm(t, 1)
	member, bare := f.Hosts[0], f.AddHost(t, "bare", lab.Size{})
	token := func(args ...string) string {
		return strings.TrimSpace(member.Run(t, append([]string{"mcnctl", "token", "create"}, args...)...))
	}
	join := func(token string, more ...string) []string {
		return append([]string{"mcnd", "--join", member.IP, "--token", token}, more...)
	}
	brief, good := token("--ttl", "1ms"), token()
	parts := strings.Split(good, ".")
	machine := func() string { return bare.Run(t, "sh", "-c", "ip -o link; ip route; ls -A /var/lib /run") }
	before := machine()

	daemonRefuses(t, member, "another mcnd is already running on the data folder "+api.DefaultDataDir, "mcnd")
	daemonRefuses(t, member, "TCP port 6443, which MCN needs for the Kubernetes API, is already in use", "mcnd", "--data-dir", "/var/lib/second")
	// The source tree may be in a folder that only root can enter.
	daemonRefuses(t, bare, "must run as root", "sh", "-c", "exec setpriv --reuid 65534 --regid 65534 --clear-groups /proc/self/fd/3 3<\"$(command -v mcnd)\"")
	daemonRefuses(t, bare, "install the crun or runc package", "env", "PATH=/nowhere", harness.Source("bin/mcnd"))
	daemonRefuses(t, bare, "overlaps this host's route to 10.231.0.0/24", "mcnd", "--pod-cidr", "10.228.0.0/14")
	daemonRefuses(t, bare, "no interface of this host has the address", "mcnd", "--advertise", member.IP)
	daemonRefuses(t, bare, "--join needs --token", "mcnd", "--join", member.IP)
	daemonRefuses(t, bare, "the join token is malformed", join("secret")...)
	daemonRefuses(t, bare, "the join token is wrong", join(good+"0")...)
	daemonRefuses(t, bare, "its CA is not the one in the token", join(strings.Replace(good, parts[1], strings.Repeat("0", 64), 1))...)
	otherRange := []string{"--service-cidr", "10.99.0.0/16"}
	daemonRefuses(t, bare, "which cannot change", join(good, otherRange...)...)
	poll.Eventually(t, "the brief token to expire", func() error {
		output, _ := bare.Try(join(brief, otherRange...)...)
		return poll.Expect(strings.Contains(output, "the join token expired at"), "mcnd printed %s", output)
	})

	if after := machine(); after != before {
		t.Errorf("the host went from\n%s\nto\n%s", before, after)
	}
	if _, err := os.Stat(member.Machine.Path("/var/lib/second")); err == nil {
		t.Error("a daemon that could not listen made its data folder")
	}
	if nodes := f.API(t).Kubectl(t, "get", "nodes", "-o", "name"); strings.TrimSpace(nodes) != "node/h1" {
		t.Errorf("the farm has %s", nodes)
	}
}

func TestDaemonNeverStartsEmptyOverALostLedger(t *testing.T) {
	t.Parallel()
	h := harness.NewFarm(t, 1).Hosts[0]
	if mode := h.Run(t, "stat", "-c", "%a", api.DefaultDataDir+"/kubeconfig", api.DefaultDataDir+"/identity.json"); mode != "600\n600\n" {
		t.Errorf("the credentials have the modes %q", mode)
	}
	h.Stop(t)
	move := func(from, to string) { h.Run(t, "mv", api.DefaultDataDir+from, api.DefaultDataDir+to) }
	move("/ledger", "/aside")
	daemonRefuses(t, h, "the ledger is missing", "mcnd")
	move("/aside", "/ledger")
	move("/identity.json", "/aside")
	daemonRefuses(t, h, "has a ledger but not the identity.json", "mcnd")
	move("/aside", "/identity.json")

	h.Start(t, "--tls-san", "API.example.test", "--label", "tier=web", "--memory", "2Gi", "--cpus", "1")
	h.AwaitReady(t)
	const want = "web 26 20"
	poll.Eventually(t, "the new flags to take effect", func() error {
		got, err := h.API(t).Try("", "kubectl", "--tls-server-name", "api.example.test", "get", "node", "h1", "-o",
			`jsonpath={.metadata.labels.tier} {.status.capacity.mcn\.io/units} {.status.allocatable.mcn\.io/units}`)
		return poll.Expect(got == want, "got %q, %v; want %q", got, err, want)
	})
}
