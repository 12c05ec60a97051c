package binding

import (
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/claims"
	"github.com/micro-cloud-node/mcn/mcn/events"
	"github.com/micro-cloud-node/mcn/mcn/lookup"
	"github.com/micro-cloud-node/mcn/mcn/state"
	"github.com/micro-cloud-node/mcn/mcn/workloads/control"
	"github.com/micro-cloud-node/mcn/weights"
)

// Stage is how far a cloud disk is on its way to or from the member in its record. Each is in the ledger before it is acted on.
type Stage string

// The stages of a disk, in order. A comment names who ends each.
const (
	// Detached is ended by the planner.
	Detached Stage = ""
	// Attaching is ended by the cloud, which first creates the disk if need be.
	Attaching Stage = "Attaching"
	// Attached is the only stage in which the member may mount the disk.
	Attached Stage = "Attached"
	// Releasing is ended by the member once it has unmounted the disk, or by its leaving the farm. Silence does not end it.
	Releasing Stage = "Releasing"
	// Detaching is ended by the cloud, and so is Deleting.
	Detaching Stage = "Detaching"
	Deleting  Stage = "Deleting"
	Deleted   Stage = "Deleted"
)

const noteDisk = claims.RecordPrefix + "disk"

// Machine is what is known of a member's machine. The cloud goes by the first field that is set.
type Machine struct {
	ID      string `json:"id,omitempty"`
	Name    string `json:"name,omitempty"`
	Address string `json:"address,omitempty"`
}

// Disk is the part of a record that only cloud disks have.
type Disk struct {
	Stage Stage `json:"stage,omitempty"`
	// Cloud names the backend that has the disk, and ID is its name there, once it is made.
	Cloud string `json:"cloud,omitempty"`
	ID    string `json:"id,omitempty"`
	// Machine outlasts the member, so that a disk can be taken from one that has left.
	Machine Machine  `json:"machine,omitzero"`
	Devices []string `json:"devices,omitempty"`
	// Fault is why the last call to the cloud failed.
	Fault string `json:"fault,omitempty"`
}

// DiskOf reads a cloud volume's disk.
func DiskOf(volume *corev1.PersistentVolume) (disk Disk) {
	_ = json.Unmarshal([]byte(volume.Annotations[noteDisk]), &disk) // a volume with no such note is Detached
	return disk
}

// Write stores the disk on a volume, which must be the caller's own to change.
func (disk Disk) Write(volume *corev1.PersistentVolume) {
	text, _ := json.Marshal(disk) // it holds only strings
	metav1.SetMetaDataAnnotation(&volume.ObjectMeta, noteDisk, string(text))
}

// Advance puts a disk in another stage. The volume must be the draft's latest.
func Advance(d *state.Draft, volume *corev1.PersistentVolume, stage Stage, reason string) {
	volume = state.Edit(volume)
	disk, record := DiskOf(volume), claims.RecordOf(volume)
	if disk.Stage, disk.Fault = stage, ""; stage == Detached {
		disk.Machine, disk.Devices, record.Member, record.Node = Machine{}, nil, "", ""
	}
	disk.Write(volume)
	record.Write(volume)
	d.Put(volume, reason)
}

// HoldToZone sets the node affinity of a volume that is the caller's own.
func HoldToZone(volume *corev1.PersistentVolume, zone string) {
	if zone != "" {
		volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{zone}}},
		}}}}
	}
}

// ZoneOf is empty until the zone of a disk is known.
func ZoneOf(volume *corev1.PersistentVolume) string {
	if affinity := volume.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
		for _, term := range affinity.Required.NodeSelectorTerms {
			for _, rule := range term.MatchExpressions {
				if rule.Key == corev1.LabelTopologyZone && len(rule.Values) == 1 {
					return rule.Values[0]
				}
			}
		}
	}
	return ""
}

// cloud provisions disks that outlive their machines.
type cloud struct{}

func (cloud) grows() bool { return false }

func (cloud) provision(d *state.Draft, volume *corev1.PersistentVolume, member *api.Member) {
	claims.Record{Blank: true}.Write(volume)
	Disk{Cloud: lookup.Farm(d).Spec.Cloud.Name}.Write(volume)
	if node := state.Get[*corev1.Node](d, "", member.Spec.NodeName); node != nil {
		HoldToZone(volume, node.Labels[corev1.LabelTopologyZone])
	}
}

func (cloud) tend(d *state.Draft, volume *corev1.PersistentVolume, users []*corev1.Pod) {
	holder := claims.Holder(d, volume)
	wanted := memberOfUsers(d, users, claims.RecordOf(volume).Member)
	here := holder != nil && wanted == holder
	// A pod that is yet to be placed will most likely go where the disk is.
	needed := here || (holder != nil && wanted == nil && len(users) > 0)
	switch stage := DiskOf(volume).Stage; {
	case stage == Detached && wanted != nil:
		attach(d, volume, wanted)
	case stage == Attaching && !here:
		Advance(d, volume, Detaching, "its pod is no longer there")
	case (stage == Attached || stage == Releasing) && holder == nil:
		Advance(d, volume, Detaching, "its MCN has left the farm")
	case stage == Attached && !needed:
		Advance(d, volume, Releasing, "no pod on its MCN uses it")
	case stage == Releasing && here:
		Advance(d, volume, Attached, "a pod on its MCN uses it again")
	case stage == Attached && here:
		clearDrained(d, holder, users)
	}
}

func attach(d *state.Draft, volume *corev1.PersistentVolume, member *api.Member) {
	volume = state.Edit(volume)
	disk, record := DiskOf(volume), claims.RecordOf(volume)
	disk.Stage, disk.Machine = Attaching, Machine{Name: member.Spec.Machine, Address: member.Spec.Address.String()}
	if machine := state.Get[*api.Machine](d, "", member.Spec.Machine); machine != nil {
		disk.Machine.ID = machine.Status.ProviderID
	}
	record.Member, record.Node = member.Name, member.Spec.NodeName
	disk.Write(volume)
	record.Write(volume)
	d.Put(volume, "its pod is on "+record.Node)
}

// clearDrained stops the rest of a disk's pods on a draining MCN once the first has been placed
// elsewhere. Their controllers move them one at a time, and that one cannot start before all have stopped.
func clearDrained(d *state.Draft, holder *api.Member, users []*corev1.Pod) {
	name := holder.Spec.NodeName
	if !slices.ContainsFunc(users, func(pod *corev1.Pod) bool { return weights.Placed(pod) && pod.Spec.NodeName != name }) {
		return
	}
	if node := state.Get[*corev1.Node](d, "", name); node == nil || !lookup.NodeDraining(node) {
		return
	}
	for _, pod := range users {
		if kind := lookup.ControllerKind(pod); pod.Spec.NodeName == name && pod.DeletionTimestamp == nil && kind != "" && kind != "Job" {
			control.Delete(d, pod, "its disk is leaving "+name)
		}
	}
}

func (c cloud) retire(d *state.Draft, volume *corev1.PersistentVolume, destroy bool) bool {
	switch disk := DiskOf(volume); {
	case disk.Stage == Deleted:
		return true
	case disk.Stage == Deleting && !destroy:
		Advance(d, volume, Detached, "its reclaim policy is now Retain")
	case disk.Stage != Detached:
		c.tend(d, volume, nil)
	case destroy:
		Advance(d, volume, Deleting, "its disk is to be deleted")
	default:
		events.Warning(d, volume, "VolumeKept", fmt.Sprintf("The reclaim policy is Retain, so the cloud keeps the disk %s.", disk.ID))
		return true
	}
	return false
}
