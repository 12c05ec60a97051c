package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	// reconnects is how often in a row a watch may fail to reopen, as while the balancer drops a lost MCN.
	reconnects     = 10
	reconnectDelay = 500 * time.Millisecond
)

// ErrStop ends a watch without an error when its callback returns it.
var ErrStop = errors.New("stop watching")

// Watch calls each for every change to a collection after a resourceVersion. A stream that breaks is resumed.
func (c *Client) Watch(ctx context.Context, request Request, version string, each func(watch.EventType, json.RawMessage) error) error {
	query := url.Values{"watch": {"true"}, "allowWatchBookmarks": {"true"}}
	maps.Copy(query, request.Query)
	request.Query = query
	for failures := 0; ; {
		query.Set("resourceVersion", version)
		body, err := c.Open(ctx, request)
		if err == nil {
			failures = 0
			err = readEvents(json.NewDecoder(body), &version, each)
			_ = body.Close()
			if errors.Is(err, ErrStop) {
				return nil
			} else if err != nil {
				return err
			}
		} else if failures++; failures > reconnects || (errors.As(err, new(*apierrors.StatusError)) && !apierrors.IsServiceUnavailable(err)) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(reconnectDelay):
		}
	}
}

// readEvents returns nil when the stream ends, however it does.
func readEvents(stream *json.Decoder, version *string, each func(watch.EventType, json.RawMessage) error) error {
	for {
		var event struct {
			Type   watch.EventType
			Object json.RawMessage
		}
		if stream.Decode(&event) != nil {
			return nil
		}
		if event.Type == watch.Error {
			var status metav1.Status
			_ = json.Unmarshal(event.Object, &status)
			return fmt.Errorf("the watch ended: %w", &apierrors.StatusError{ErrStatus: status})
		}
		var object struct{ Metadata metav1.ListMeta }
		if json.Unmarshal(event.Object, &object) == nil && object.Metadata.ResourceVersion != "" {
			*version = object.Metadata.ResourceVersion
		}
		if event.Type != watch.Bookmark {
			if err := each(event.Type, event.Object); err != nil {
				return err
			}
		}
	}
}
