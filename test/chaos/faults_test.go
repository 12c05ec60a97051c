package chaos

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/micro-cloud-node/mcn/farm/cloud"
	"github.com/micro-cloud-node/mcn/farm/localcloud/lab"
	"github.com/micro-cloud-node/mcn/mcn/backend"
	"github.com/micro-cloud-node/mcn/test/harness"
	"github.com/micro-cloud-node/mcn/test/poll"
)

// fault breaks something in the farm, and returns a description of that and a function that undoes it.
type fault func(n *nemesis) (what string, heal func())

// None of these loses more than one machine's disk, so a majority of the copies always survives.
var faults = []fault{
	killDaemons, cutSomePower, cutMostPower, partition, partitionOneWay, losePackets, destroyMachine, growAndShrink,
	hogDisk, hogMemory, fillDisk, stallDaemon, stallDisk, destroyStore,
}

// nemesis injects the faults. A seed fixes their order, lengths and victims, and the farm's own timing does the rest.
type nemesis struct {
	*clients
	seed uint64
	// rand is seeded anew for each fault, so that the numbers which one fault draws do not change those of the next.
	rand *rand.Rand
	// number and round are those of the present fault, from zero.
	number, round int
	// length is how long the present fault lasts at least. The fault may change it.
	length time.Duration
	// shorthanded is true from the loss of a machine until the farm has converged.
	shorthanded bool
}

// strike injects the fault with this number in the seed's sequence, waits, and undoes it. It does not wait for the
// farm to recover. The sequence goes in rounds, each of which has every kind of fault once.
func (n *nemesis) strike(number int) {
	n.number, n.round = number, number/len(faults)
	order := rand.New(rand.NewPCG(n.seed, ^uint64(n.round))).Perm(len(faults))
	n.rand = rand.New(rand.NewPCG(n.seed, uint64(number)))
	// Most faults end around an election, and some only after the MCN has been given up for lost.
	n.length = n.between(200*time.Millisecond, 2500*time.Millisecond)
	if n.rand.IntN(5) == 0 {
		n.length = n.longLength()
	}
	what, heal := faults[order[number%len(faults)]](n)
	n.log.Info("fault", "number", number+1, "what", what, "length", n.length)
	n.t.Logf("%s fault %d, for at least %s: %s", time.Now().Format(time.TimeOnly), number+1, n.length, what)
	time.Sleep(n.length)
	heal()
	n.log.Info("healed", "number", number+1)
}

func (n *nemesis) longLength() time.Duration { return n.between(6*time.Second, 9*time.Second) }

// settle waits for the farm to converge.
func (n *nemesis) settle() {
	n.t.Helper()
	n.converge()
	n.awaitStandbys()
	n.shorthanded = false
}

func (n *nemesis) between(least, most time.Duration) time.Duration {
	return (least + time.Duration(n.rand.Int64N(int64(most-least)))).Round(10 * time.Millisecond)
}

// split divides the machines into victims and others at random. Half the time it makes sure that the leader is a victim.
func (n *nemesis) split(least, most int) (victims, others []*lab.Host) {
	hosts := n.powered()
	count, aim := least+n.rand.IntN(most-least+1), n.rand.IntN(2) == 0
	n.rand.Shuffle(len(hosts), func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
	if i := slices.Index(hosts, n.leader()); aim && i >= 0 {
		hosts[0], hosts[i] = hosts[i], hosts[0]
	}
	count = min(count, len(hosts))
	return hosts[:count], hosts[count:]
}

func (n *nemesis) victim() *lab.Host {
	victims, _ := n.split(1, 1)
	return victims[0]
}

func names(hosts []*lab.Host) string {
	var all []string
	for _, host := range hosts {
		all = append(all, host.Name())
	}
	return strings.Join(all, ", ")
}

// failUnlessTerminated ends the test on an error from injecting a fault, unless the farm has terminated that machine.
// The farm may do so at any time, also between the choice of a victim and the fault.
func (f *farm) failUnlessTerminated(host *lab.Host, err error) {
	f.t.Helper()
	if err != nil {
		poll.Eventually(f.t, "a fault to reach "+host.Name(), func() error {
			return poll.Expect(!f.exists(host), "%v", err)
		})
	}
}

// shell runs a script on a machine.
func (f *farm) shell(host *lab.Host, script string) {
	f.t.Helper()
	output, err := host.Run(f.t.Context(), "sh", "-c", script)
	if err != nil {
		f.failUnlessTerminated(host, fmt.Errorf("%s: %w: %s", script, err, output))
	}
}

func (f *farm) signalDaemon(host *lab.Host, signal string) {
	f.t.Helper()
	f.shell(host, "for pid in $(pgrep -x mcnd); do kill -"+signal+" $pid; done; true")
}

// killDaemons relies on the cloud, which starts mcnd again after a second as a service manager would.
func killDaemons(n *nemesis) (string, func()) {
	victims, _ := n.split(1, 3)
	for _, host := range victims {
		n.signalDaemon(host, "KILL")
	}
	return "kill -9 of mcnd on " + names(victims), func() {}
}

func cutSomePower(n *nemesis) (string, func()) { return n.cutPower(1, 2) }
func cutMostPower(n *nemesis) (string, func()) { return n.cutPower(3, n.size+2) }

func (n *nemesis) cutPower(least, most int) (string, func()) {
	victims, _ := n.split(least, most)
	for _, host := range victims {
		n.failUnlessTerminated(host, n.cloud.SwitchOff(host.Name()))
	}
	return "power cut of " + names(victims), func() {
		n.rand.Shuffle(len(victims), func(i, j int) { victims[i], victims[j] = victims[j], victims[i] })
		for _, host := range victims {
			n.failUnlessTerminated(host, n.cloud.SwitchOn(host.Name()))
			time.Sleep(n.between(0, 300*time.Millisecond))
		}
	}
}

// partition sometimes leaves a machine that reaches both sides.
func partition(n *nemesis) (string, func()) {
	side, rest := n.split(1, 2)
	rest = rest[n.rand.IntN(2):]
	return fmt.Sprintf("partition of %s from %s", names(side), names(rest)), n.drop(between(side, rest), between(rest, side))
}

func partitionOneWay(n *nemesis) (string, func()) {
	from, to := n.split(1, 2)
	if n.rand.IntN(2) == 0 {
		from, to = to, from
	}
	return fmt.Sprintf("nothing passes from %s to %s", names(from), names(to)), n.drop(between(from, to))
}

func losePackets(n *nemesis) (string, func()) {
	victims, _ := n.split(1, n.size)
	percent, everyone := 10+n.rand.IntN(41), n.lab.Hosts()
	chance := fmt.Sprintf(" numgen random mod 100 < %d", percent)
	return fmt.Sprintf("%d%% packet loss at %s", percent, names(victims)), n.drop(between(victims, everyone)+chance, between(everyone, victims)+chance)
}

// between returns an nftables match for the packets from some machines to others.
func between(from, to []*lab.Host) string {
	return "ip saddr " + addresses(from) + " ip daddr " + addresses(to)
}

// addresses returns a set for nftables.
func addresses(hosts []*lab.Host) string {
	var all []string
	for _, host := range hosts {
		all = append(all, host.Address().String())
	}
	return "{" + strings.Join(all, ", ") + "}"
}

// drop loses packets on the lab's bridge, where the machines cannot tell. Clients, cloud and balancer still reach them all.
func (f *farm) drop(matches ...string) (heal func()) {
	f.nft("table bridge faults {\nchain forward {\ntype filter hook forward priority 0\n" + strings.Join(matches, " drop\n") + " drop\n}\n}\n")
	return func() { f.nft("delete table bridge faults\n") }
}

func (f *farm) nft(script string) {
	f.t.Helper()
	cmd := exec.Command("nft", "-f", "-")
	cmd.Stdin = strings.NewReader(script)
	var output strings.Builder
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := f.lab.Do(cmd.Run); err != nil {
		f.t.Fatalf("nft: %v: %s", err, &output)
	}
}

// upsetCloud makes the next one or two calls of launch, list and terminate fail. Half take effect, and only lose their answer.
func (n *nemesis) upsetCloud() {
	codes := []backend.Code{backend.CodeUnavailable, backend.CodeRateLimited}
	for _, operation := range []string{cloud.OperationLaunch, cloud.OperationList, cloud.OperationTerminate} {
		failures := make([]cloudFailure, 1+n.rand.IntN(2))
		for i := range failures {
			failures[i] = cloudFailure{code: codes[n.rand.IntN(len(codes))], done: n.rand.IntN(2) == 0}
		}
		n.cloud.failNext(operation, failures)
	}
}

func destroyMachine(n *nemesis) (string, func()) {
	if n.shorthanded {
		n.settle()
	}
	victim := n.victim()
	if victim == n.storeHost() {
		// The standby's machine may just have been lost, or be about to be retired.
		n.settle()
	}
	n.shorthanded = true
	n.upsetCloud()
	n.destroy(victim)
	return "cloud errors, and the loss for good of " + victim.Name(), func() {}
}

// destroy takes a machine away behind the farm's back.
func (f *farm) destroy(host *lab.Host) {
	harness.Must(f.t, f.cloud.Cloud.Terminate(f.t.Context(), cloud.TerminateRequest{FarmID: f.id, Name: host.Name()}))
}

func growAndShrink(n *nemesis) (string, func()) {
	n.upsetCloud()
	resize := func(size int) { n.patch(nodeSetPath, fmt.Sprintf(`{"spec": {"min": %d}}`, size)) }
	resize(n.size + 1)
	return "cloud errors, while the farm grows by one and shrinks again", func() { resize(n.size) }
}
