// Package doctor examines a machine and its farm, and says how to fix what is wrong. It changes nothing.
package doctor

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/micro-cloud-node/mcn/farm/membership/trust"
	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/ctl/client"
	"github.com/micro-cloud-node/mcn/mcn/node/host"
	"github.com/micro-cloud-node/mcn/mcn/sys/instance"
)

// Verdict is how a check came out.
type Verdict string

// A Warning is what works today and may not tomorrow, or could not be checked.
const (
	OK      Verdict = "ok"
	Warning Verdict = "warning"
	Fault   Verdict = "FAULT"
)

// Finding is one result of a check. All but OK have a Fix.
type Finding struct {
	Check   string  `json:"check"`
	Verdict Verdict `json:"verdict"`
	Message string  `json:"message"`
	Fix     string  `json:"fix,omitempty"`
}

// checklist collects the findings of all the checks.
type checklist struct {
	// check is the name of the current check, to which new findings belong.
	check    string
	findings []Finding
}

func (c *checklist) fault(fix, format string, args ...any) { c.add(Fault, fix, format, args...) }
func (c *checklist) warn(fix, format string, args ...any)  { c.add(Warning, fix, format, args...) }

// okIfNoFindings records that the current check passed, unless it already has a warning or a fault.
func (c *checklist) okIfNoFindings(format string, args ...any) {
	if !slices.ContainsFunc(c.findings, func(f Finding) bool { return f.Check == c.check }) {
		c.add(OK, "", format, args...)
	}
}

func (c *checklist) add(verdict Verdict, fix, format string, args ...any) {
	c.findings = append(c.findings, Finding{c.check, verdict, fmt.Sprintf(format, args...), fix})
}

// begin makes a check the current one.
func (c *checklist) begin(check string) *checklist {
	c.check = check
	return c
}

// Options says what to examine.
type Options struct {
	// DataDir overrides mcnd's settings.
	DataDir string
	// FarmOnly skips the checks of this machine.
	FarmOnly bool
	// HasKubeconfig says that $KUBECONFIG is set. The checks of this machine are then skipped if it is not an MCN,
	// or if the user is not root.
	HasKubeconfig bool
	// Connect returns a client that uses the kubeconfig in a data folder or, if dataDir is empty, the user's own.
	Connect func(dataDir string) (*client.Client, error)
}

// Examine runs every check that can be run.
func Examine(ctx context.Context, options Options) []Finding {
	c := &checklist{}
	mcnd, err := instance.Find(options.DataDir)
	switch root := os.Geteuid() == 0; {
	case options.FarmOnly || (options.HasKubeconfig && (err != nil || !root || isWorkstation(ctx, options, mcnd))):
		if farm := reach(ctx, c.begin("farm"), options, ""); farm != nil {
			c.okIfNoFindings("%s answers; this machine is not examined", farm.report.ReportedBy)
			farm.examine(ctx, c)
		}
	case err != nil:
		c.begin("mcnd").fault("install the mcn package, or name a farm with --kubeconfig", "%v", err)
	case !root:
		c.begin("mcnd").fault("run `sudo mcnctl doctor`", "only root can examine this machine")
	default:
		examineMachine(ctx, c, options, mcnd)
	}
	return c.findings
}

// isWorkstation reports whether mcnd is installed and has never run, and the user's kubeconfig names a farm elsewhere.
func isWorkstation(ctx context.Context, options Options, mcnd *instance.Installation) bool {
	if _, err := options.Connect(""); err != nil || options.DataDir != "" || instance.Daemon.Holder() != 0 {
		return false
	}
	setup, err := mcnd.Check(ctx)
	if err != nil {
		return false
	}
	keyring, err := trust.OpenKeyring(setup.DataDir)
	return err == nil && keyring == nil
}

func examineMachine(ctx context.Context, c *checklist, options Options, mcnd *instance.Installation) {
	root, pid := os.DirFS("/"), instance.Daemon.Holder()
	setup, err := mcnd.Check(ctx)
	c.begin("settings")
	if err != nil {
		c.fault("correct that setting, and run `systemctl restart mcnd`; the runtime is checked then", "%v", err)
		setup = instance.Setup{DataDir: api.DefaultDataDir}
	} else if setup.Misfit != "" {
		c.fault("correct that setting, or the machine, before mcnd next starts", "%s", setup.Misfit)
	}
	c.okIfNoFindings("valid; the data folder is %s", setup.DataDir)
	checkKernel(c.begin("kernel"), root, pid != 0)
	checkCgroups(c.begin("cgroups"), root)
	if err == nil {
		checkRuntime(c.begin("runtime"), setup)
	}
	checkPorts(c.begin("ports"), setup.StatusAddress, pid != 0)
	checkDisks(c.begin("disk"), setup.DataDir, "/run", "/var/lib/containerd")
	farm := checkDaemon(ctx, c.begin("mcnd"), options, setup, pid)
	network, err := host.ReadNetwork(ctx)
	if err != nil {
		c.begin("address").warn("check again", "%v", err)
	} else if setup.Clone == "" {
		checkAddress(c.begin("address"), setup, network, farm)
	}
	if farm == nil {
		checkClock(c.begin("clock"), nil)
		c.begin("farm").warn("get mcnd running, and check again", "the peers, the cloud and the balancer are not checked")
		return
	}
	farm.local, farm.network = &setup, network
	farm.checkExposure(ctx, c.begin("exposure"))
	farm.examine(ctx, c)
}

func checkDaemon(ctx context.Context, c *checklist, options Options, setup instance.Setup, pid int) *farm {
	keyring, err := trust.OpenKeyring(setup.DataDir)
	switch {
	case err != nil:
		c.fault("put that right, or start afresh with `mcnctl reset`", "%v", err)
	case keyring != nil && keyring.Identity().Stage == trust.StageRemoved:
		c.fault("run `mcnctl join` with a new token, or `mcnctl reset`", "the farm has removed this MCN")
	case setup.Clone != "":
		c.fault("run `mcnctl join` to add it as a new member, or `mcnctl reset`; if it replaces that machine, "+
			"which is gone for good, delete "+host.RecordPath(setup.DataDir), "%s", setup.Clone)
	case pid == 0 && instance.HasUnit(ctx):
		c.fault("run `systemctl start mcnd`; `journalctl -u mcnd` says why it stopped", "it is not running")
	case pid == 0:
		c.fault("run `sudo mcnd`", "it is not running")
	default:
		farm := reach(ctx, c, options, setup.DataDir)
		if farm != nil {
			farm.checkDaemon(ctx, c, setup.Release)
			farm.checkRanges(c, setup)
			c.okIfNoFindings("%s is ready, as process %d", farm.report.ReportedBy, pid)
		}
		return farm
	}
	return nil
}

func checkRuntime(c *checklist, setup instance.Setup) {
	if setup.RuntimeFault != "" {
		c.fault("install what is missing, and restart containerd (the unit containerd or mcn-containerd); pods keep running",
			"%s", setup.RuntimeFault)
	} else if setup.Snapshotter == "native" {
		c.warn("put containerd's folder on ext4 or XFS before the first start",
			"overlayfs does not work there, so each container takes a whole copy of its image")
	}
	c.okIfNoFindings("%s", setup.Runtime)
}
