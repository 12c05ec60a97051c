// Package dev runs a whole farm on one machine, for `mcnctl dev`. A background process, the supervisor, owns the
// namespaces that stand for machines (package lab), and serves as the farm's cloud and as its balancer.
package dev

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/micro-cloud-node/mcn/farm/localcloud/lab"
	"github.com/micro-cloud-node/mcn/mcn/node/containerd"
	"github.com/micro-cloud-node/mcn/mcn/sys/wait"
)

// MaxNodes is the limit of --max. The farm's /24 must also have addresses for machines that are starting or ending.
const MaxNodes = 200

// stopTimeout is how long a supervisor gets to stop by itself.
const stopTimeout = time.Minute

// Options describe a farm.
type Options struct {
	Dir string
	// Max is the most MCNs that the farm grows to.
	Max int
	// Offline gives the farm no uplink.
	Offline bool
}

// Started describes a farm that is ready.
type Started struct {
	Kubeconfig string
	Server     string
}

// report is all that a supervisor writes to its standard output.
type report struct {
	Started
	Error string
}

var errNotRoot = errors.New("a local farm needs root, for its namespaces and cgroups: run this with sudo")

// Up starts a farm, and returns when it is ready. It runs this program again in the background, with the arguments in
// supervise, which must name a command that calls Supervise.
func Up(ctx context.Context, options Options, supervise ...string) (Started, error) {
	dir, err := prepare(options)
	if err != nil {
		return Started{}, err
	}
	program, err := os.Executable()
	if err != nil {
		return Started{}, err
	}
	log, err := os.OpenFile(dir.supervisorLog(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return Started{}, err
	}
	defer log.Close()
	flags := []string{
		"--dir=" + string(dir), "--max=" + strconv.Itoa(options.Max),
		"--offline=" + strconv.FormatBool(options.Offline),
	}
	cmd := exec.Command(program, append(supervise, flags...)...)
	cmd.Dir = "/"
	cmd.Stderr = log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return Started{}, err
	}
	if err := cmd.Start(); err != nil {
		return Started{}, err
	}
	stopForwarding := context.AfterFunc(ctx, func() { _ = cmd.Process.Signal(syscall.SIGTERM) })
	var outcome report
	if err := json.NewDecoder(output).Decode(&outcome); err != nil {
		outcome.Error = "the farm's supervisor ended early: see " + log.Name()
	}
	interrupted := !stopForwarding()
	if !interrupted && outcome.Error == "" {
		return outcome.Started, cmd.Process.Release()
	}
	_ = cmd.Wait() // its report has the cause
	if ctx.Err() != nil {
		return Started{}, ctx.Err()
	}
	return Started{}, errors.New(outcome.Error)
}

// prepare checks the options and this machine, and only then creates the farm's folder.
func prepare(options Options) (folder, error) {
	if options.Max < 1 || options.Max > MaxNodes {
		return "", fmt.Errorf("--max must be from 1 to %d", MaxNodes)
	}
	if os.Geteuid() != 0 {
		return "", errNotRoot
	}
	if _, err := daemonDir(); err != nil {
		return "", err
	}
	if err := containerd.CheckOCIProgram(); err != nil {
		return "", err
	}
	dir, err := folderAt(options.Dir)
	if err != nil {
		return "", err
	}
	return dir, dir.create()
}

// daemonDir returns the folder of the mcnd to run: the one beside this program, or else the one on PATH.
func daemonDir() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	for _, candidate := range []string{filepath.Join(filepath.Dir(self), "mcnd"), "mcnd"} {
		if path, err := exec.LookPath(candidate); err == nil {
			path, err = filepath.EvalSymlinks(path)
			return filepath.Dir(path), err
		}
	}
	return "", fmt.Errorf("mcnd is neither in %s nor on PATH: install it beside mcnctl", filepath.Dir(self))
}

// Down ends the farm in a folder, and removes all of it but its logs. It reports whether the folder ever held one.
func Down(ctx context.Context, path string) (bool, error) {
	if os.Geteuid() != 0 {
		return false, errNotRoot
	}
	dir, err := folderAt(path)
	if err != nil {
		return false, err
	}
	if _, err := os.Stat(dir.lockFile()); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	signal, signalled := syscall.SIGTERM, false
	deadline := time.Now().Add(stopTimeout)
	for {
		lock, err := dir.lock()
		running, isRunning := errors.AsType[runningError](err)
		if err == nil {
			defer syscall.Close(lock)
			return true, dir.clear()
		} else if !isRunning || running.pid <= 0 {
			return true, err
		}
		if time.Now().After(deadline) {
			signal, signalled = syscall.SIGKILL, false
		}
		if !signalled {
			_ = syscall.Kill(running.pid, signal) // it may have just ended
			signalled = true
		}
		if !wait.Sleep(ctx, 10*time.Millisecond) {
			return true, ctx.Err()
		}
	}
}

// clear removes the farm's machines and kubeconfig, and keeps its logs. The caller holds the folder's lock.
func (f folder) clear() error {
	if err := lab.Sweep(f.lab()); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(f.lab()), os.RemoveAll(f.kubeconfig()))
}
