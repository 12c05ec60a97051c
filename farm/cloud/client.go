package cloud

import (
	"context"
	"fmt"

	"github.com/micro-cloud-node/mcn/mcn/backend"
)

// Client is a Cloud that speaks the backend protocol.
type Client struct{ Backend *backend.Client }

// Offerings implements Cloud.
func (c Client) Offerings(ctx context.Context) ([]Offering, error) {
	var response OfferingsResponse
	if err := c.Backend.Call(ctx, OperationOfferings, nil, &response); err != nil {
		return nil, err
	}
	for _, offering := range response.Offerings {
		if offering.Type == "" || offering.MilliCPU <= 0 || offering.MemoryBytes <= 0 {
			return nil, fmt.Errorf("the cloud's offering %q lacks its type, milliCPU or memoryBytes", offering.Type)
		}
	}
	return response.Offerings, nil
}

// Launch implements Cloud.
func (c Client) Launch(ctx context.Context, request LaunchRequest) (Machine, error) {
	var machine Machine
	if err := c.Backend.Call(ctx, OperationLaunch, request, &machine); err != nil {
		return Machine{}, err
	}
	if machine.ID == "" {
		return Machine{}, fmt.Errorf("the cloud's answer to the launch of %s has no id", request.Name)
	}
	return machine, nil
}

// List implements Cloud. It refuses an incomplete answer, because a machine that is missing from it counts as gone.
func (c Client) List(ctx context.Context, request ListRequest) ([]Machine, error) {
	var response ListResponse
	if err := c.Backend.Call(ctx, OperationList, request, &response); err != nil {
		return nil, err
	}
	for _, machine := range response.Machines {
		if machine.Name == "" || machine.ID == "" {
			return nil, fmt.Errorf("the cloud lists a machine without its name or id (name %q, id %q)", machine.Name, machine.ID)
		}
	}
	return response.Machines, nil
}

// Terminate implements Cloud.
func (c Client) Terminate(ctx context.Context, request TerminateRequest) error {
	return c.Backend.Call(ctx, OperationTerminate, request, nil)
}

// Refused reports whether a launch failed in a way that repeating it will not mend.
func Refused(err error) bool {
	switch backend.CodeOf(err) {
	case backend.CodeSoldOut, backend.CodeQuota, backend.CodeInvalid, backend.CodeUnsupported:
		return true
	}
	return false
}
