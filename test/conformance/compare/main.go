// Command compare sets MCN beside a real kube-apiserver, on test hosts with no uplink.
// Run it as root from the top of the source tree, after "make build", with kubectl, etcd
// and kube-apiserver on the PATH.
//
//	go run ./test/conformance/compare FOLDER
//	go run ./test/conformance/compare -record
//
// The first gives each manifest under a folder to "kubectl apply --dry-run=server" on both
// servers, and prints where verdicts or objects differ. It stores only their namespaces.
// The second records kube-apiserver's outcomes for the test of the conformance package.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/go-cmp/cmp"

	"github.com/micro-cloud-node/mcn/test/conformance"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "compare:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	if len(os.Args) != 2 {
		return errors.New("give a folder of manifests, or -record")
	}
	rig, err := newRig()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rig.Close()) }()
	kubernetes, err := rig.startKubernetes()
	if err != nil {
		return err
	}
	if os.Args[1] == "-record" {
		return record(kubernetes, filepath.Join("test", "conformance"))
	}
	mcn, err := rig.startMCN()
	if err != nil {
		return err
	}
	return compareFolder(kubernetes, mcn, os.Args[1])
}

// record also prints how the registry differs, since the record holds only digests.
func record(kubernetes *server, dir string) error {
	samples, err := conformance.Samples(dir)
	if err != nil {
		return err
	}
	theirs, err := newClient(kubernetes)
	if err != nil {
		return err
	}
	ours, err := conformance.NewRegistry()
	if err != nil {
		return err
	}
	text := "# The outcomes of kube-apiserver " + theirs.version + ", written by: go run ./test/conformance/compare -record"
	for _, sample := range samples {
		want, err := conformance.Try(theirs, sample)
		if err != nil {
			return fmt.Errorf("kube-apiserver: %w", err)
		}
		got, err := conformance.Try(ours, sample)
		if err != nil {
			return fmt.Errorf("the registry: %w", err)
		}
		for i, trial := range want {
			differ("create "+trial.Field+" "+trial.Change, trial.Create, got[i].Create)
			differ("update "+trial.Field+" "+trial.Change, trial.Update, got[i].Update)
		}
		text += conformance.Record(want)
	}
	return os.WriteFile(filepath.Join(dir, conformance.RecordFile), []byte(text+"\n"), 0o644)
}

// differ prints how two outcomes differ, and reports whether they do.
func differ(what string, kubernetes, mcn conformance.Outcome) bool {
	switch {
	case kubernetes.Refusal != nil && mcn.Refusal != nil:
		return false
	case kubernetes.Refusal != nil:
		fmt.Printf("%s: only Kubernetes refuses: %.400v\n", what, kubernetes.Refusal)
	case mcn.Refusal != nil:
		fmt.Printf("%s: only MCN refuses: %.400v\n", what, mcn.Refusal)
	default:
		diff := cmp.Diff(lines(kubernetes.Object), lines(mcn.Object))
		if diff == "" {
			return false
		}
		fmt.Printf("%s: the objects differ (-Kubernetes +MCN):\n%s", what, diff)
	}
	return true
}

func lines(obj *conformance.Object) []string { return strings.Split(conformance.Comparable(obj), "\n") }
