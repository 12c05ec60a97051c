package cloud

import (
	"cmp"
	"context"
	"fmt"
)

// The operations of a cloud that has disks. One that has none answers backend.CodeUnsupported.
const (
	// OperationCreateDisk takes a CreateDiskRequest and answers a Disk.
	OperationCreateDisk = "createDisk"
	// OperationAttachDisk takes an AttachmentRequest and answers an Attachment.
	OperationAttachDisk = "attachDisk"
	// OperationDetachDisk takes an AttachmentRequest and answers an empty object.
	OperationDetachDisk = "detachDisk"
	// OperationDeleteDisk takes a DiskRef and answers an empty object.
	OperationDeleteDisk = "deleteDisk"
	// OperationListDisks takes a ListRequest and answers a ListDisksResponse.
	OperationListDisks = "listDisks"
)

// Disks are block devices that outlive their machines. Every call may be repeated, from any MCN, and
// returns once its work is done. Terminating a machine detaches its disks and keeps them.
type Disks interface {
	// CreateDisk makes a blank disk. When the farm already has one of that name, it returns that one.
	CreateDisk(ctx context.Context, request CreateDiskRequest) (Disk, error)
	// AttachDisk gives a disk to a machine of its zone. It fails with backend.CodeInUse while another holds it.
	AttachDisk(ctx context.Context, request AttachmentRequest) (Attachment, error)
	// DetachDisk succeeds when the machine does not hold the disk, which includes either being gone.
	// It never uses force, and never takes the disk from another machine.
	DetachDisk(ctx context.Context, request AttachmentRequest) error
	// DeleteDisk destroys a disk, if there is one. It fails with backend.CodeInUse while a machine holds it.
	DeleteDisk(ctx context.Context, disk DiskRef) error
	// ListDisks returns every disk with the farm's tag.
	ListDisks(ctx context.Context, request ListRequest) ([]Disk, error)
}

// MachineRef names the machine of an MCN. The first field that is set decides.
type MachineRef struct {
	// ID is the cloud's.
	ID string `json:"id,omitempty"`
	// Name is that of a launch.
	Name string `json:"name,omitempty"`
	// Address finds a machine that the farm did not launch.
	Address string `json:"address,omitempty"`
}

func (r MachineRef) String() string { return cmp.Or(r.Name, r.ID, r.Address) }

// DiskRef names one disk of a farm.
type DiskRef struct {
	FarmID string `json:"farmID"`
	Name   string `json:"name"`
	// ID is empty when the farm never learned it. When set, a disk with the same name and another ID is not meant.
	ID string `json:"id,omitempty"`
}

// CreateDiskRequest asks for one disk.
type CreateDiskRequest struct {
	FarmID string `json:"farmID"`
	Epoch  uint64 `json:"epoch"`
	// Name is the idempotency key. It is a DNS label that starts with a letter.
	Name string `json:"name"`
	// SizeBytes is the least size. A cloud rounds it up.
	SizeBytes int64 `json:"sizeBytes"`
	// Zone is where to make it. Without one, it is made in the zone of Near.
	Zone string     `json:"zone,omitempty"`
	Near MachineRef `json:"near,omitzero"`
}

// Disk is a disk as the cloud knows it.
type Disk struct {
	Name      string `json:"name"`
	ID        string `json:"id"`
	SizeBytes int64  `json:"sizeBytes"`
	Zone      string `json:"zone,omitempty"`
	// AttachedTo is the ID of the machine that holds it.
	AttachedTo string `json:"attachedTo,omitempty"`
}

// AttachmentRequest pairs a disk with a machine.
type AttachmentRequest struct {
	Disk    DiskRef    `json:"disk"`
	Machine MachineRef `json:"machine"`
}

// Attachment says where a machine finds a disk.
type Attachment struct {
	// Devices are paths, or links to them, in order of preference. One of them appears on the machine within seconds.
	Devices []string `json:"devices"`
}

// ListDisksResponse answers OperationListDisks.
type ListDisksResponse struct {
	Disks []Disk `json:"disks"`
}

// CreateDisk implements Disks.
func (c Client) CreateDisk(ctx context.Context, request CreateDiskRequest) (Disk, error) {
	var disk Disk
	if err := c.Backend.Call(ctx, OperationCreateDisk, request, &disk); err != nil {
		return Disk{}, err
	}
	if disk.ID == "" {
		return Disk{}, fmt.Errorf("the cloud's answer to the creation of the disk %s has no id", request.Name)
	}
	return disk, nil
}

// AttachDisk implements Disks.
func (c Client) AttachDisk(ctx context.Context, request AttachmentRequest) (Attachment, error) {
	var attachment Attachment
	if err := c.Backend.Call(ctx, OperationAttachDisk, request, &attachment); err != nil {
		return Attachment{}, err
	}
	if len(attachment.Devices) == 0 {
		return Attachment{}, fmt.Errorf("the cloud names no device for the disk %s", request.Disk.Name)
	}
	return attachment, nil
}

// DetachDisk implements Disks.
func (c Client) DetachDisk(ctx context.Context, request AttachmentRequest) error {
	return c.Backend.Call(ctx, OperationDetachDisk, request, nil)
}

// DeleteDisk implements Disks.
func (c Client) DeleteDisk(ctx context.Context, disk DiskRef) error {
	return c.Backend.Call(ctx, OperationDeleteDisk, disk, nil)
}

// ListDisks implements Disks.
func (c Client) ListDisks(ctx context.Context, request ListRequest) ([]Disk, error) {
	var response ListDisksResponse
	err := c.Backend.Call(ctx, OperationListDisks, request, &response)
	return response.Disks, err
}
