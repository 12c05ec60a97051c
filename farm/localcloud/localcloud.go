// Package localcloud is the cloud of `mcnctl dev up`. Its machines are hosts of a lab, each with a real mcnd.
package localcloud

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/micro-cloud-node/mcn/farm/cloud"
	"github.com/micro-cloud-node/mcn/farm/lab"
	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/backend"
)

// DefaultType is the size of a machine whose NodeSet names none.
const DefaultType = "local-1c-2g"

const (
	gpuType      = "local-gpu"
	defaultZone  = "local-a"
	restartPause = time.Second
)

// Cloud implements cloud.Cloud for the one farm of a lab.
type Cloud struct {
	lab    *lab.Lab
	logDir string
	log    *slog.Logger

	mu       sync.Mutex
	machines map[string]*machine
	launched int
}

type machine struct {
	cloud.Machine
	host *lab.Host
}

// New returns a cloud with no machines. The lab's BinDir must hold mcnd, whose logs go in logDir.
func New(l *lab.Lab, logDir string, log *slog.Logger) *Cloud {
	return &Cloud{lab: l, logDir: logDir, log: log, machines: map[string]*machine{}}
}

func offerings() []cloud.Offering {
	var list []cloud.Offering
	for _, cores := range []int64{1, 2, 4, 8} {
		for _, gibibytes := range []int64{cores, 2 * cores, 4 * cores} {
			name := fmt.Sprintf("local-%dc-%dg", cores, gibibytes)
			list = append(list, cloud.Offering{Type: name, MilliCPU: cores * 1000, MemoryBytes: gibibytes << 30, Default: name == DefaultType})
		}
	}
	// The devices themselves are whatever the machine's CDI specs describe.
	return append(list,
		cloud.Offering{Type: "local-2c-4g-1gpu", MilliCPU: 2000, MemoryBytes: 4 << 30, GPUs: 1, GPUType: gpuType},
		cloud.Offering{Type: "local-4c-8g-2gpu", MilliCPU: 4000, MemoryBytes: 8 << 30, GPUs: 2, GPUType: gpuType})
}

// Offerings implements cloud.Cloud.
func (c *Cloud) Offerings(context.Context) ([]cloud.Offering, error) { return offerings(), nil }

// Found launches the machine that founds the farm, as one of a NodeSet. Its first
// mcnd is returned, so that the caller can tell a failed start from a slow one.
func (c *Cloud) Found(name, nodeSet string) (*lab.Host, *lab.Process, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	flags := []string{"--machine", name, "--label", api.LabelNodeSet + "=" + nodeSet, "--label", api.LabelInstanceType + "=" + DefaultType}
	m, daemon, err := c.start(name, DefaultType, flags, nil)
	if err != nil {
		return nil, nil, err
	}
	return m.host, daemon, nil
}

// Launch implements cloud.Cloud.
func (c *Cloud) Launch(_ context.Context, request cloud.LaunchRequest) (cloud.Machine, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.machines[request.Name]; m != nil {
		return m.Machine, nil
	}
	if len(request.Join) == 0 {
		return cloud.Machine{}, backend.Errorf(backend.CodeInvalid, "the launch of %s names no member to join", request.Name)
	}
	m, _, err := c.start(request.Name, request.Type, []string{"--join", strings.Join(request.Join, ",")}, []string{"MCN_TOKEN=" + request.Token})
	if err != nil {
		return cloud.Machine{}, err
	}
	return m.Machine, nil
}

func (c *Cloud) start(name, machineType string, flags, env []string) (*machine, *lab.Process, error) {
	all := offerings()
	i := slices.IndexFunc(all, func(o cloud.Offering) bool { return o.Type == machineType })
	if i < 0 {
		return nil, nil, backend.Errorf(backend.CodeInvalid, "the local cloud has no type %q", machineType)
	}
	host, err := c.lab.Add(name, lab.Size{MilliCPU: all[i].MilliCPU, Memory: all[i].MemoryBytes})
	if err != nil {
		return nil, nil, err
	}
	// The size is stated as well as enforced, because the real machine may be smaller than the type.
	size := []string{"mcnd", "--cpus", strconv.FormatInt(all[i].MilliCPU/1000, 10), "--memory", fmt.Sprintf("%dGi", all[i].MemoryBytes>>30)}
	command := lab.Command{Args: slices.Concat(size, flags), Env: env}
	daemon, err := c.startDaemon(host, command)
	if err != nil {
		return nil, nil, errors.Join(err, host.Remove())
	}
	c.launched++
	m := &machine{Machine: cloud.Machine{Name: name, ID: fmt.Sprintf("local-%d", c.launched), Type: machineType, Zone: defaultZone}, host: host}
	c.machines[name] = m
	c.log.Info("launched a machine", "name", name, "type", machineType, "address", host.Address())
	go c.supervise(m, daemon, command)
	return m, daemon, nil
}

// LogFile is where a machine's mcnd logs. It outlasts the machine.
func (c *Cloud) LogFile(name string) string { return filepath.Join(c.logDir, name+".log") }

func (c *Cloud) startDaemon(host *lab.Host, command lab.Command) (*lab.Process, error) {
	log, err := os.OpenFile(c.LogFile(host.Name()), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	command.Output = log
	return host.Start(command)
}

// supervise starts mcnd again when it fails, as a service manager would. A machine that loses its power is gone for good.
func (c *Cloud) supervise(m *machine, daemon *lab.Process, command lab.Command) {
	for err := daemon.Wait(); err != nil; {
		if time.Sleep(restartPause); !c.has(m) {
			return
		}
		if m.host.PID() == 0 {
			c.log.Warn("a machine lost its power", "name", m.Name)
			if err := c.Terminate(context.Background(), cloud.TerminateRequest{Name: m.Name, ID: m.ID}); err != nil {
				c.log.Error("cannot remove a machine", "error", err)
			}
			return
		}
		c.log.Warn("starting mcnd again", "machine", m.Name, "error", err)
		if daemon, err = c.startDaemon(m.host, command); err == nil {
			err = daemon.Wait()
		}
	}
}

func (c *Cloud) has(m *machine) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.machines[m.Name] == m
}

// List implements cloud.Cloud.
func (c *Cloud) List(context.Context, cloud.ListRequest) ([]cloud.Machine, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	list := []cloud.Machine{}
	for _, name := range slices.Sorted(maps.Keys(c.machines)) {
		list = append(list, c.machines[name].Machine)
	}
	return list, nil
}

// Terminate implements cloud.Cloud.
func (c *Cloud) Terminate(_ context.Context, request cloud.TerminateRequest) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	m := c.machines[request.Name]
	if m == nil || (request.ID != "" && request.ID != m.ID) {
		return nil
	}
	if err := m.host.Remove(); err != nil {
		return err
	}
	delete(c.machines, m.Name)
	c.log.Info("terminated a machine", "name", m.Name)
	return nil
}
