package cloud

import (
	"context"

	"github.com/micro-cloud-node/mcn/mcn/backend"
)

// Operations lets backend.Serve offer a Cloud.
func Operations(c Cloud) backend.Operations {
	return backend.Operations{
		OperationOfferings: backend.Handle(func(ctx context.Context, _ struct{}) (OfferingsResponse, error) {
			offerings, err := c.Offerings(ctx)
			return OfferingsResponse{offerings}, err
		}),
		OperationLaunch: backend.Handle(c.Launch),
		OperationList: backend.Handle(func(ctx context.Context, request ListRequest) (ListResponse, error) {
			machines, err := c.List(ctx, request)
			return ListResponse{machines}, err
		}),
		OperationTerminate: backend.Handle(func(ctx context.Context, request TerminateRequest) (struct{}, error) {
			return struct{}{}, c.Terminate(ctx, request)
		}),
	}
}
