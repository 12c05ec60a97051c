// Package env works out a container's environment, and the values that the downward API gives a pod about itself.
package env

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/micro-cloud-node/mcn/mcn/state"
)

// Variables maps names to values.
type Variables map[string]string

// Of returns the variables that a pod's spec gives one of its containers. The pod's status must hold its addresses.
func Of(r state.Reader, pod *corev1.Pod, container *corev1.Container) (Variables, error) {
	variables := serviceVariables(r, pod)
	for _, source := range container.EnvFrom {
		values, err := bulkValues(r, pod.Namespace, source)
		if err != nil {
			return nil, err
		}
		for key, value := range values {
			variables[source.Prefix+key] = value
		}
	}
	for _, variable := range container.Env {
		if variable.ValueFrom == nil {
			variables[variable.Name] = variables.Expand(variable.Value)
		} else if value, found, err := valueFrom(r, pod, container, variable.ValueFrom); err != nil {
			return nil, err
		} else if found {
			variables[variable.Name] = value
		}
		if len(variables[variable.Name]) > maxValue {
			return nil, fmt.Errorf("variable %s is longer than %d bytes", variable.Name, maxValue)
		}
	}
	for name, value := range variables {
		if strings.ContainsRune(value, 0) {
			return nil, fmt.Errorf("variable %s holds a NUL byte", name)
		}
	}
	return variables, nil
}

// HasSecrets reports whether any of a container's variables comes from a Secret.
func HasSecrets(container corev1.Container) bool {
	inBulk := func(source corev1.EnvFromSource) bool { return source.SecretRef != nil }
	single := func(variable corev1.EnvVar) bool {
		return variable.ValueFrom != nil && variable.ValueFrom.SecretKeyRef != nil
	}
	return slices.ContainsFunc(container.EnvFrom, inBulk) || slices.ContainsFunc(container.Env, single)
}

// Literal returns the variables as Kubernetes gives them to a probe's command: as written, and so empty where they
// come from elsewhere.
func Literal(container *corev1.Container) Variables {
	variables := Variables{}
	for _, variable := range container.Env {
		variables[variable.Name] = variable.Value
	}
	return variables
}

// maxValue is the most that Linux passes to a program in one argument or variable.
const maxValue = 128 << 10

// Expand replaces each $(NAME) that is defined, and $$ with $. It stops soon after maxValue
// bytes, so that variables which repeat each other cannot fill the daemon's memory.
func (v Variables) Expand(text string) string {
	var out strings.Builder
	for out.Len() <= maxValue {
		before, after, found := strings.Cut(text, "$")
		out.WriteString(before)
		if !found {
			break
		}
		if strings.HasPrefix(after, "(") {
			if name, rest, closed := strings.Cut(after[1:], ")"); closed {
				value, defined := v[name]
				if !defined {
					value = "$(" + name + ")"
				}
				out.WriteString(value)
				text = rest
				continue
			}
		}
		out.WriteByte('$')
		text = strings.TrimPrefix(after, "$")
	}
	return out.String()
}

// ExpandAll expands each word of a command.
func (v Variables) ExpandAll(words []string) []string {
	expanded := make([]string, len(words))
	for i, word := range words {
		expanded[i] = v.Expand(word)
	}
	return expanded
}

// Over returns NAME=value pairs in order: the variables, and the pairs of base that they do not replace.
func (v Variables) Over(base []string) []string {
	kept := Variables{}
	for _, pair := range base {
		name, value, valid := strings.Cut(pair, "=")
		if _, replaced := v[name]; valid && !replaced {
			kept[name] = value
		}
	}
	names := make([]string, 0, len(kept)+len(v))
	names = slices.AppendSeq(names, maps.Keys(kept))
	names = slices.AppendSeq(names, maps.Keys(v))
	slices.Sort(names)
	var text joiner
	pairs := make([]string, len(names))
	for i, name := range names {
		pairs[i] = text.join(name, "=", cmp.Or(v[name], kept[name]))
	}
	return pairs
}

func bulkValues(r state.Reader, namespace string, source corev1.EnvFromSource) (map[string]string, error) {
	if ref := source.ConfigMapRef; ref != nil {
		return configMapValues(r, namespace, ref.Name, ref.Optional)
	}
	if ref := source.SecretRef; ref != nil {
		return secretValues(r, namespace, ref.Name, ref.Optional)
	}
	return nil, nil
}

func valueFrom(
	r state.Reader, pod *corev1.Pod, container *corev1.Container, source *corev1.EnvVarSource,
) (value string, found bool, err error) {
	var values map[string]string
	var kind, name, key string
	var optional *bool
	switch {
	case source.FieldRef != nil:
		value, err = Field(pod, source.FieldRef.FieldPath)
		return value, true, err
	case source.ResourceFieldRef != nil:
		value, err = Resource(r, pod, container.Name, source.ResourceFieldRef)
		return value, true, err
	case source.ConfigMapKeyRef != nil:
		ref := source.ConfigMapKeyRef
		kind, name, key, optional = "ConfigMap", ref.Name, ref.Key, ref.Optional
		values, err = configMapValues(r, pod.Namespace, name, optional)
	case source.SecretKeyRef != nil:
		ref := source.SecretKeyRef
		kind, name, key, optional = "Secret", ref.Name, ref.Key, ref.Optional
		values, err = secretValues(r, pod.Namespace, name, optional)
	default:
		return "", false, fmt.Errorf("a variable of container %s comes from a source that MCN does not support", container.Name)
	}
	value, found = values[key]
	if err == nil && !found && !isTrue(optional) {
		err = fmt.Errorf("couldn't find key %s in %s %s/%s", key, kind, pod.Namespace, name)
	}
	return value, found, err
}

func configMapValues(r state.Reader, namespace, name string, optional *bool) (map[string]string, error) {
	if configMap := state.Get[*corev1.ConfigMap](r, namespace, name); configMap != nil {
		return configMap.Data, nil
	}
	return nil, Missing("configmap", name, optional)
}

func secretValues(r state.Reader, namespace, name string, optional *bool) (map[string]string, error) {
	secret := state.Get[*corev1.Secret](r, namespace, name)
	if secret == nil {
		return nil, Missing("secret", name, optional)
	}
	values := make(map[string]string, len(secret.Data))
	for key, value := range secret.Data {
		values[key] = string(value)
	}
	return values, nil
}

// Missing is the error for a ConfigMap or Secret that does not exist, or nil if it is optional.
func Missing(kind, name string, optional *bool) error {
	if isTrue(optional) {
		return nil
	}
	return fmt.Errorf("%s %q not found", kind, name)
}

func isTrue(flag *bool) bool { return flag != nil && *flag }
