package kubelet

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/micro-cloud-node/mcn/mcn/api/lookup"
	"github.com/micro-cloud-node/mcn/mcn/node/kubelet/container"
	"github.com/micro-cloud-node/mcn/mcn/node/kubelet/env"
	"github.com/micro-cloud-node/mcn/mcn/node/kubelet/logs"
	"github.com/micro-cloud-node/mcn/mcn/state"
	"github.com/micro-cloud-node/mcn/weights"
)

const defaultPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

func (r *runner) variables(view *state.View, pod *corev1.Pod, c *corev1.Container) (env.Variables, error) {
	w, addressed := r.w, *pod
	w.mu.Lock()
	addressed.Status.PodIP, addressed.Status.HostIP = w.record.IP, w.k.config.Address.String()
	w.mu.Unlock()
	return env.Of(view, &addressed, c)
}

// environment is the Env that containerSpec leaves out. It grows with the Services of the pod's namespace, so a
// container does not hold it while it waits for its turn to start.
func (r *runner) environment(view *state.View, pod *corev1.Pod, c *corev1.Container, box *sandbox, image presentImage) ([]string, error) {
	variables, err := r.variables(view, pod, c)
	if err != nil {
		return nil, err
	}
	base := []string{defaultPath, "HOSTNAME=" + box.hostname}
	if c.TTY {
		base = append(base, "TERM=xterm")
	}
	return variables.Over(append(base, image.Env...)), nil
}

// containerSpec describes the container's next run, but for its environment.
func (r *runner) containerSpec(
	view *state.View, pod *corev1.Pod, c *corev1.Container, box *sandbox, image presentImage,
) (*container.Spec, error) {
	w := r.w
	variables, err := r.variables(view, pod, c)
	if err != nil {
		return nil, err
	}
	log := w.folders.log(c.Name, r.snapshot().nextRun())
	spec := &container.Spec{
		Pod: w.k.podSpec(view, pod, box),
		Labels: map[string]string{
			"io.kubernetes.pod.namespace": pod.Namespace, "io.kubernetes.pod.name": pod.Name,
			"io.kubernetes.container.name": c.Name,
		},
		Image: image.name, Layers: image.Layers,
		ImageVolumes: image.Volumes, ImageVolumeDir: w.folders.imageVolumesOf(c.Name),
		Args: command(c, &image.Image, variables), HasSecrets: env.HasSecrets(*c),
		WorkingDir: cmp.Or(c.WorkingDir, image.WorkingDir), Stdin: c.Stdin, TTY: c.TTY,
		StdoutPath: logs.Stdout.Path(log), StderrPath: logs.Stderr.Path(log),
		Resources: resourcesOf(c), OOMScoreAdjust: oomScore(pod),
	}
	if len(spec.Args) == 0 {
		return nil, errors.New("neither the container nor its image has a command")
	}
	if r.role == roleEphemeral {
		if err := r.joinNamespaces(pod, spec); err != nil {
			return nil, err
		}
	}
	spec.Security, err = w.k.security(pod, c, image.User)
	if err != nil {
		return nil, err
	}
	spec.GPUs, err = r.gpus(pod)
	if err != nil {
		return nil, err
	}
	for _, file := range box.files {
		file.ReadOnly = spec.Security.ReadOnlyRoot
		spec.Mounts = append(spec.Mounts, file)
	}
	if c.TerminationMessagePath != "" {
		spec.Mounts = append(spec.Mounts, container.Mount{
			Source: w.folders.terminationMessage(c.Name), Target: c.TerminationMessagePath,
		})
	}
	mounts, err := w.volumes.Mounts(pod, c, variables)
	spec.Mounts = append(spec.Mounts, mounts...)
	return spec, err
}

// command follows Kubernetes: a container's command replaces both the image's entry point and its arguments.
func command(c *corev1.Container, image *container.Image, variables env.Variables) []string {
	switch {
	case len(c.Command) > 0:
		return variables.ExpandAll(slices.Concat(c.Command, c.Args))
	case len(c.Args) > 0:
		return slices.Concat(image.Entrypoint, variables.ExpandAll(c.Args))
	}
	return slices.Concat(image.Entrypoint, image.Cmd)
}

// oomScore makes the kernel kill any pod before the daemon when memory runs out: BestEffort first, Guaranteed last.
func oomScore(pod *corev1.Pod) int {
	switch pod.Status.QOSClass {
	case corev1.PodQOSGuaranteed:
		return 500
	case corev1.PodQOSBurstable:
		return 900
	}
	return 1000
}

func (k *Kubelet) weightOf(view *state.View, pod *corev1.Pod) int64 {
	node := state.Get[*corev1.Node](view, "", k.config.NodeName)
	if node == nil {
		return 0
	}
	return weights.OnNode(&lookup.Farm(view).Spec, node, pod)
}

func (k *Kubelet) podSpec(view *state.View, pod *corev1.Pod, box *sandbox) container.Pod {
	spec := container.Pod{
		Hostname: box.hostname, NetworkNamespace: box.netns, MaxProcesses: k.config.MaxProcesses,
		Weight: k.weightOf(view, pod), Sysctls: map[string]string{},
		HasSecrets: slices.ContainsFunc(allContainers(pod), env.HasSecrets), ReplicaOf: replicaOf(pod),
	}
	// A lone container needs no namespace but its own.
	several := len(pod.Spec.InitContainers)+len(pod.Spec.Containers) > 1
	if pod.Spec.HostIPC {
		spec.IPC = container.WithHost
	} else if several {
		spec.IPC = container.WithPod
	}
	if pod.Spec.HostPID {
		spec.PID = container.WithHost
	} else if isTrue(pod.Spec.ShareProcessNamespace) {
		spec.PID = container.WithPod
	}
	if !pod.Spec.HostNetwork {
		// As under containerd 2, any user may listen on a low port and ping in the pod's own network.
		spec.Sysctls["net.ipv4.ip_unprivileged_port_start"] = "0"
		spec.Sysctls["net.ipv4.ping_group_range"] = "0 2147483647"
	}
	for _, sysctl := range podSecurity(pod).Sysctls {
		spec.Sysctls[sysctlName(sysctl)] = sysctl.Value
	}
	return spec
}

// sysctlName takes both the dotted and the slashed spelling.
func sysctlName(sysctl corev1.Sysctl) string {
	if i := strings.IndexAny(sysctl.Name, "./"); i >= 0 && sysctl.Name[i] == '/' {
		return strings.NewReplacer("/", ".", ".", "/").Replace(sysctl.Name)
	}
	return sysctl.Name
}

func podSecurity(pod *corev1.Pod) *corev1.PodSecurityContext {
	return cmp.Or(pod.Spec.SecurityContext, &corev1.PodSecurityContext{})
}

func (k *Kubelet) security(pod *corev1.Pod, c *corev1.Container, imageUser string) (container.Security, error) {
	shared, own := podSecurity(pod), cmp.Or(c.SecurityContext, &corev1.SecurityContext{})
	user, group, _ := strings.Cut(imageUser, ":")
	if uid := cmp.Or(own.RunAsUser, shared.RunAsUser); uid != nil {
		user, group = strconv.FormatInt(*uid, 10), ""
	}
	if gid := cmp.Or(own.RunAsGroup, shared.RunAsGroup); gid != nil {
		group = strconv.FormatInt(*gid, 10)
	}
	user = cmp.Or(user, "0")
	security := container.Security{
		User: strings.TrimSuffix(user+":"+group, ":"), Groups: slices.Clone(shared.SupplementalGroups),
		OnlyGroups: shared.SupplementalGroupsPolicy != nil &&
			*shared.SupplementalGroupsPolicy == corev1.SupplementalGroupsPolicyStrict,
		Privileged: isTrue(own.Privileged), ReadOnlyRoot: isTrue(own.ReadOnlyRootFilesystem),
		NoNewPrivileges: own.AllowPrivilegeEscalation != nil && !*own.AllowPrivilegeEscalation,
	}
	if shared.FSGroup != nil {
		security.Groups = append(security.Groups, *shared.FSGroup)
	}
	if own.Capabilities != nil {
		security.AddCapabilities, security.DropCapabilities = own.Capabilities.Add, own.Capabilities.Drop
	}
	if profile := cmp.Or(own.SeccompProfile, shared.SeccompProfile); profile != nil {
		security.DefaultSeccomp = profile.Type == corev1.SeccompProfileTypeRuntimeDefault
		if profile.LocalhostProfile != nil {
			security.SeccompFile = filepath.Join(k.config.SeccompDir, filepath.Join("/", *profile.LocalhostProfile))
		}
	}
	if isTrue(cmp.Or(own.RunAsNonRoot, shared.RunAsNonRoot)) {
		return security, checkNonRoot(user)
	}
	return security, nil
}

func checkNonRoot(user string) error {
	uid, err := strconv.ParseInt(user, 10, 32)
	if err != nil {
		return fmt.Errorf(
			"container has runAsNonRoot and image has non-numeric user (%s), cannot verify user is non-root: set runAsUser",
			user)
	}
	if uid <= 0 {
		return errors.New("container has runAsNonRoot and image will run as root: set runAsUser to another user")
	}
	return nil
}
