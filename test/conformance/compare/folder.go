package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/micro-cloud-node/mcn/test/conformance"
)

// defaultClass stands for the StorageClass that every farm has.
const defaultClass = `{"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "provisioner": "example.test/local",
"metadata": {"name": "local", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}}`

func compareFolder(kubernetes, mcn *server, folder string) error {
	var files []string
	err := filepath.WalkDir(folder, func(path string, _ fs.DirEntry, err error) error {
		if slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(path)) {
			files = append(files, path)
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, namespace := range namespacesOf(files) {
		for _, s := range []*server{kubernetes, mcn} {
			// Either may exist already, and a bad name shows again in the file that has it.
			_, _ = s.kubectl("create", "namespace", namespace)
			_, _ = s.kubectl("create", "serviceaccount", "default", "--namespace", namespace)
		}
	}
	class := kubernetes.host.Path("/var/lib/class.json")
	if err := os.WriteFile(class, []byte(defaultClass), 0o600); err != nil {
		return err
	}
	if _, err := kubernetes.kubectl("create", "--filename", class); err != nil {
		return err
	}
	different := 0
	for _, file := range files {
		theirs, ours := kubernetes.dryRun(file), mcn.dryRun(file)
		switch {
		case differ(file, theirs, ours):
			different++
		case ours.Refusal != nil:
			fmt.Printf("%s: both refuse\n", file)
		default:
			fmt.Printf("%s: both accept\n", file)
		}
	}
	if different > 0 || len(files) == 0 {
		return fmt.Errorf("%d of %d files differ", different, len(files))
	}
	fmt.Printf("all %d files get the same verdicts and objects\n", len(files))
	return nil
}

func namespacesOf(files []string) []string {
	names := []string{"default"}
	for _, file := range files {
		objects, _ := conformance.Read(file) // kubectl gives the verdict on a file that does not parse
		for _, obj := range objects {
			if name := obj.GetNamespace(); name != "" && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// dryRun returns a file's objects as one list.
func (s *server) dryRun(file string) conformance.Outcome {
	output, err := s.kubectl("apply", "--dry-run=server", "--output=json", "--filename", file)
	answer := &conformance.Object{}
	if err == nil {
		err = answer.UnmarshalJSON(output)
	}
	return conformance.Outcome{Object: answer, Refusal: err}
}
