// Package conformance holds MCN's defaults and validation to kube-apiserver's. It varies the
// manifests in testdata one field at a time. The program in compare records what kube-apiserver
// makes of each variant, and this package's test checks that the registry makes the same of it.
package conformance

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// Object is a manifest, or a server's answer.
type Object = unstructured.Unstructured

// Samples reads the manifests that are varied, from this package's folder.
func Samples(dir string) ([]*Object, error) {
	paths, err := filepath.Glob(filepath.Join(dir, "testdata", "*.yaml"))
	var all []*Object
	for _, path := range paths {
		objects, readErr := Read(path)
		all, err = append(all, objects...), errors.Join(err, readErr)
	}
	return all, err
}

// Read returns the objects of a YAML or JSON file.
func Read(path string) (objects []*Object, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	for decoder := yaml.NewYAMLOrJSONDecoder(file, 4096); ; {
		var content map[string]any
		if err := decoder.Decode(&content); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return objects, fmt.Errorf("%s: %w", path, err)
		}
		if content != nil {
			objects = append(objects, &Object{Object: content})
		}
	}
}

// Field is one place in a sample, and the changes that are tried there.
type Field struct {
	// Name is the sample's kind and name, then the path.
	Name    string
	Changes []string
	// steps are keys and indexes.
	steps []any
}

// replacements are what a change of that name puts in place of a string or a number.
var replacements = map[string]any{
	"empty": "", "other": "other", "odd": "Odd value!", "up": "../up",
	"negative": -1.0, "zero": 0.0, "seven": 7.0, "large": 70000.0,
}

// Fields lists the places of a sample, beginning with the unchanged sample itself.
func Fields(sample *Object) []Field {
	id := ID(sample) + ":"
	fields := []Field{{Name: id, Changes: []string{"none"}}}
	var visit func(path string, steps []any, value any)
	visit = func(path string, steps []any, value any) {
		if slices.Contains([]string{".apiVersion", ".kind", ".metadata.namespace"}, path) {
			return
		}
		if path != "" && path != ".metadata" {
			fields = append(fields, Field{id + path[1:], changesOf(value), steps})
		}
		switch value := value.(type) {
		case map[string]any:
			for _, key := range slices.Sorted(maps.Keys(value)) {
				visit(path+"."+key, append(slices.Clone(steps), key), value[key])
			}
		case []any:
			for i, item := range value {
				visit(fmt.Sprintf("%s[%d]", path, i), append(slices.Clone(steps), i), item)
			}
		}
	}
	visit("", nil, sample.Object)
	return fields
}

func changesOf(value any) []string {
	switch value.(type) {
	case string:
		return strings.Fields("remove empty other odd up")
	case float64:
		return strings.Fields("remove negative zero seven large")
	case bool:
		return strings.Fields("remove flip")
	case []any:
		return strings.Fields("remove repeat")
	default:
		return strings.Fields("remove")
	}
}

// Vary returns a copy of an object with one change. An object that lacks the field comes back as it is.
func (f Field) Vary(obj *Object, change string) *Object {
	obj = obj.DeepCopy()
	if len(f.steps) > 0 {
		vary(obj.Object, f.steps, change)
	}
	return obj
}

func vary(value any, steps []any, change string) any {
	if len(steps) == 0 {
		switch change {
		case "flip":
			return value != true
		case "repeat":
			list, _ := value.([]any)
			return append(list, list[:min(len(list), 1)]...)
		default:
			return replacements[change]
		}
	}
	removing := len(steps) == 1 && change == "remove"
	switch parent := value.(type) {
	case map[string]any:
		if key := steps[0].(string); removing {
			delete(parent, key)
		} else if child, has := parent[key]; has {
			parent[key] = vary(child, steps[1:], change)
		}
	case []any:
		if i := steps[0].(int); i < len(parent) && removing {
			return slices.Delete(parent, i, i+1)
		} else if i < len(parent) {
			parent[i] = vary(parent[i], steps[1:], change)
		}
	}
	return value
}
