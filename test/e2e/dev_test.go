package e2e

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/miekg/dns"

	"github.com/micro-cloud-node/mcn/farm/localcloud/lab"
	"github.com/micro-cloud-node/mcn/test/harness"
	"github.com/micro-cloud-node/mcn/test/image"
	"github.com/micro-cloud-node/mcn/test/poll"
)

// devFootprint lists a host's processes, mounts, links, cgroups and firewall rules.
func devFootprint(t *testing.T, host *harness.Host) []string {
	t.Helper()
	return strings.Split(host.Run(t, "sh", "-ec", `cat /proc/[0-9]*/comm 2>/dev/null | sort; cut -d ' ' -f 5 /proc/self/mountinfo
		ls /sys/class/net; find /sys/fs/cgroup -type d | sort; nft list tables; iptables -S`), "\n")
}

func devAwaitFootprint(t *testing.T, host *harness.Host, want []string) {
	t.Helper()
	// The host's init reaps the supervisor a moment after it ends.
	poll.Eventually(t, "the farm to leave nothing", func() error {
		difference := cmp.Diff(want, devFootprint(t, host))
		return poll.Expect(difference == "", "%s", difference)
	})
}

func devRefused(t *testing.T, host *harness.Host, message string, args ...string) {
	t.Helper()
	if output, err := host.Try(args...); err == nil || !strings.Contains(output, message) || strings.Count(output, "\n") != 1 {
		t.Errorf("%q printed %q (%v), want one line with %q", args, output, err, message)
	}
}

func TestDevDownLeavesNothing(t *testing.T) {
	t.Parallel()
	host := harness.NewFarm(t, 0).AddHost(t, "laptop", lab.Size{})
	before := devFootprint(t, host)
	dir := "/var/lib/it's a, b: $(c)/" + strings.Repeat("deep/", 40) + "farm"
	farm := harness.DevUp(t, host, dir, "--offline")
	farm.ImportStock(t)
	farm.Kubectl(t, "run", "web", "--image", image.WebName)
	farm.AwaitPods(t, "run=web", 1)
	if links := host.Run(t, "ls", "/sys/class/net"); strings.Contains(links, "mcn") {
		t.Errorf("an offline farm has an uplink: %s", links)
	}
	host.Run(t, "cp", dir+"/kubeconfig", "/run") // $KUBECONFIG is a list, and the folder's name has a colon
	if findings := host.Run(t, "env", "KUBECONFIG=/run/kubeconfig", "mcnctl", "doctor"); !strings.Contains(findings, "this machine is not examined") {
		t.Errorf("the doctor took the farm's host for an MCN:\n%s", findings)
	}
	devRefused(t, host, "a farm already runs in", "mcnctl", "dev", "up", "--dir", dir)
	// A second farm finds the API's port taken. Its supervisor is killed, and it is started anew.
	for range 2 {
		if other := harness.DevUp(t, host, harness.DevDir, "--offline"); other.Kubectl(t, "get", "pods", "-o", "name") != "" {
			t.Error("the second farm has the first one's pods")
		}
		host.Run(t, "sh", "-ec", `kill -9 $(grep -al 'supervis[e].--dir=`+harness.DevDir+`' /proc/[0-9]*/cmdline | cut -d / -f 3)`)
	}
	host.Run(t, "mcnctl", "dev", "down", "--dir", harness.DevDir)
	farm.Kubectl(t, "get", "nodeset", "default")

	host.Run(t, "mcnctl", "dev", "down", "--dir", dir)
	devAwaitFootprint(t, host, before)
	if left := strings.Fields(host.Run(t, "ls", dir)); cmp.Diff(left, []string{"logs", "mcn-dev.lock"}) != "" {
		t.Errorf("the folder still holds %q", left)
	}
	host.Run(t, "mcnctl", "dev", "down", "--dir", dir)
}

func TestDevUplinkAndKilledSupervisor(t *testing.T) {
	t.Parallel()
	world := harness.NewFarm(t, 0)
	host := world.AddHost(t, "laptop", lab.Size{})
	site, err := world.Lab.Listen("tcp", "0.0.0.0:80")
	harness.Must(t, err)
	defer site.Close()
	go func() {
		_ = http.Serve(site, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RemoteAddr) }))
	}()
	// The laptop has a resolver on loopback, as with systemd-resolved, and drops forwarded packets, as with Docker.
	host.WriteFile(t, "/etc/resolv.conf", "nameserver 127.0.0.53\n", 0o644)
	host.Run(t, "iptables", "-P", "FORWARD", "DROP")
	var queries net.PacketConn
	harness.Must(t, host.Machine.Do(func() (err error) {
		queries, err = net.ListenPacket("udp", "127.0.0.53:53")
		return err
	}))
	defer queries.Close()
	go func() {
		_ = dns.ActivateAndServe(nil, queries, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			reply, question := new(dns.Msg).SetReply(query), query.Question[0]
			if question.Qtype == dns.TypeA {
				reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: world.Lab.Gateway().AsSlice()}}
			}
			_ = w.WriteMsg(reply)
		}))
	}()
	before := devFootprint(t, host)

	farm := harness.DevUp(t, host, harness.DevDir)
	if seen := farm.RunOn(t, farm.Machines(t)[0], "busybox", "wget", "-qO-", "http://site.test/"); !strings.HasPrefix(seen, host.IP+":") {
		t.Errorf("the site saw the MCN as %q, not under the laptop's address", seen)
	}

	pids := host.Run(t, "sh", "-c", `grep -alE 'dev.supervis[e]|^mcn-lab-sweepe[r]' /proc/[0-9]*/cmdline | cut -d / -f 3`)
	if len(strings.Fields(pids)) != 2 {
		t.Fatalf("found the processes %q, want the supervisor and the sweeper", pids)
	}
	list := strings.Join(strings.Fields(pids), " ")
	host.Run(t, "sh", "-c", "kill -STOP "+list+"; kill -9 "+list)
	host.Run(t, "mcnctl", "dev", "down", "--dir", harness.DevDir)
	devAwaitFootprint(t, host, before)
}

func TestDevRefusesBadInput(t *testing.T) {
	t.Parallel()
	host := harness.NewFarm(t, 0).AddHost(t, "laptop", lab.Size{})
	up := []string{"mcnctl", "dev", "up", "--offline", "--dir", harness.DevDir}
	host.Run(t, "sh", "-c", "mkdir /run/alone && cp $(command -v mcnctl) /run/alone")
	host.WriteFile(t, "/var/lib/mine/kubeconfig", "mine", 0o600)

	devRefused(t, host, "needs root", append([]string{"setpriv", "--reuid=65534", "env", "PATH=/run/alone"}, up...)...)
	devRefused(t, host, "mcnd is neither in /run/alone nor on PATH", append([]string{"env", "PATH=/run/alone"}, up...)...)
	devRefused(t, host, "no OCI runtime is on PATH", append([]string{"env", "PATH=/run/lab/bin"}, up...)...)
	devRefused(t, host, "--max must be from 1", append(up, "--max", "0")...)
	devRefused(t, host, "is not a local farm's", append(up, "--dir", "/var/lib/mine")...)
	devRefused(t, host, "not a directory", append(up, "--dir", "/var/lib/mine/kubeconfig")...)
	devRefused(t, host, "bytes long", append(up, "--dir", "/var/lib/"+strings.Repeat("deep/", 500))...)
	host.Run(t, "mcnctl", "dev", "down", "--dir", "/var/lib/mine")
	if left := host.Run(t, "sh", "-c", "ls /var/lib; cat /var/lib/mine/*"); left != "mine\nmine" {
		t.Errorf("refusals changed the disk to %q", left)
	}
}

func TestLongDevUpUsesTheCgroupHierarchiesThatAreMounted(t *testing.T) {
	t.Parallel()
	host := harness.NewFarm(t, 0).AddHost(t, "laptop", lab.Size{})
	// A host with cgroup v2 alone has none of these, and so nothing to leave out.
	host.Run(t, "sh", "-ec", `cd /sys/fs/cgroup
		for h in systemd unified; do if [ -e $h/cgroup.procs ]; then umount $h; rmdir $h; fi; done
		if [ -e blkio/cgroup.procs ]; then mount -t tmpfs -o ro cover blkio; fi`)
	farm := harness.DevUp(t, host, harness.DevDir, "--offline")
	farm.ImportStock(t)
	farm.Kubectl(t, "run", "web", "--image", image.WebName)
	farm.AwaitPods(t, "run=web", 1)
}
