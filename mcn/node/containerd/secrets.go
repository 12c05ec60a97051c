package containerd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/runtime-spec/specs-go"
	"go.etcd.io/bbolt"
	"k8s.io/apimachinery/pkg/types"

	"github.com/micro-cloud-node/mcn/mcn/node/kubelet/container"
	"github.com/micro-cloud-node/mcn/mcn/sys/atomicfile"
)

// containerd keeps each container's configuration in a database on the disk. So for a container whose variables or
// arguments may hold a Secret, it is given a copy without them. The whole configuration is in the pod's folder in
// memory, which lasts exactly as long as the container can, and a relay hands it to the OCI runtime.

const (
	// configSuffix ends the name of the whole configuration, which lies beside the relay that hands it over.
	configSuffix = ".json"
	// scrubTimeout bounds how long ScrubDatabase holds up the daemon's start.
	scrubTimeout = 30 * time.Second
	// compactionChunk is how many bytes of the database are copied in one transaction.
	compactionChunk = 4 << 20
)

func ociRelay(ref container.Ref) string { return filepath.Join(podDir(ref.Pod), ref.ID+".oci") }

// keepInMemory saves a container's configuration, and takes from it what must not reach the disk.
func keepInMemory(ref container.Ref, config *specs.Spec) error {
	whole, err := json.Marshal(config)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(podDir(ref.Pod), 0o700); err != nil {
		return err
	}
	config.Process.Args, config.Process.Env = nil, nil
	return atomicfile.Write(ociRelay(ref)+configSuffix, whole, 0o600)
}

// configOf returns a container's whole configuration.
func configOf(ctx context.Context, ref container.Ref, record client.Container) (*specs.Spec, error) {
	whole, err := os.ReadFile(ociRelay(ref) + configSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		return record.Spec(ctx)
	} else if err != nil {
		return nil, err
	}
	config := &specs.Spec{}
	return config, json.Unmarshal(whole, config)
}

// ScrubDatabase takes the variables that release 0.1.0 stored out of containerd's database, once for a data folder.
// Containers keep running. It must return before the Runtime is put to any other use.
func (r *Runtime) ScrubDatabase(ctx context.Context) error {
	if r.choice.SecretsInMemory {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, scrubTimeout)
	defer cancel()
	var pid int
	var err error
	if r.choice.Private {
		pid, err = r.ensurePrivate(ctx)
		if err != nil {
			return err
		}
	}
	if _, err := r.version(ctx); err != nil {
		return err
	}
	records, err := r.client.ContainerService().List(ctx, fmt.Sprintf("labels.%q", labelPod))
	if err != nil {
		return fmt.Errorf("list containers: %w", err)
	}
	for _, record := range records {
		if err := r.scrubRecord(ctx, record); err != nil {
			return fmt.Errorf("move the variables of container %s to memory: %w", record.ID, err)
		}
	}
	if r.choice.Private {
		if err := r.compactPrivate(ctx, pid); err != nil {
			return fmt.Errorf("rewrite containerd's database: %w", err)
		}
	}
	r.choice.SecretsInMemory = true
	return r.choice.save(r.dataDir)
}

func (r *Runtime) scrubRecord(ctx context.Context, record containers.Container) error {
	var config specs.Spec
	err := json.Unmarshal(record.Spec.GetValue(), &config)
	if err != nil || config.Process == nil || len(config.Process.Args) == 0 {
		return err
	}
	if err := keepInMemory(container.Ref{Pod: types.UID(record.Labels[labelPod]), ID: record.ID}, &config); err != nil {
		return err
	}
	record.Spec, err = typeurl.MarshalAny(&config)
	if err != nil {
		return err
	}
	_, err = r.client.ContainerService().Update(ctx, record, "spec")
	return err
}

// compactPrivate stops the private containerd, which Run starts again, and copies its database without the unused
// pages. They still have the records that were replaced or deleted.
func (r *Runtime) compactPrivate(ctx context.Context, pid int) error {
	if err := stopPrivate(ctx, pid); err != nil {
		return err
	}
	path := filepath.Join(r.dataDir, "containerd", "io.containerd.metadata.v1.bolt", "meta.db")
	next := path + ".new"
	old, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: answerTimeout, ReadOnly: true})
	if err != nil {
		return err
	}
	defer old.Close()
	if err := os.RemoveAll(next); err != nil {
		return err
	}
	defer os.Remove(next)
	copied, err := bbolt.Open(next, 0o600, nil)
	if err != nil {
		return err
	}
	if err := errors.Join(bbolt.Compact(copied, old, compactionChunk), copied.Close()); err != nil {
		return err
	}
	if err := os.Rename(next, path); err != nil {
		return err
	}
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
