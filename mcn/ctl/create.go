package ctl

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/micro-cloud-node/mcn/mcn/ctl/client"
)

func createCommand(a *app) *cobra.Command {
	return a.sendWhole(&cobra.Command{Use: "create -f FILE", Short: "Create the objects in manifests, which must not exist yet"}, http.MethodPost, "created")
}

func replaceCommand(a *app) *cobra.Command {
	return a.sendWhole(&cobra.Command{Use: "replace -f FILE", Short: "Put the objects in manifests in the place of those that exist"}, http.MethodPut, "replaced")
}

// sendWhole makes a command that writes each object as it stands. Like kubectl, it goes on past one that is refused.
func (a *app) sendWhole(cmd *cobra.Command, method, done string) *cobra.Command {
	input := fileFlags(cmd)
	cmd.RunE = a.online(func(ctx context.Context, args []string) error {
		objects, err := a.read(input, args)
		if err != nil {
			return err
		}
		var failures []error
		for _, object := range objects {
			t := targetOf(object)
			if method == http.MethodPost {
				t.name = ""
			}
			var stored metav1.PartialObjectMetadata
			query := url.Values{"fieldManager": {"mcnctl-edit"}, "fieldValidation": {"Strict"}}
			if err := a.farm.Do(ctx, client.Request{Method: method, Path: t.path(), Query: query, Body: object.Object}, &stored); err != nil {
				if failures = append(failures, fmt.Errorf("%s: %w", targetOf(object), err)); ctx.Err() != nil {
					break
				}
				continue
			}
			t.name = stored.Name
			a.Printf("%s %s\n", t, done)
		}
		return errors.Join(failures...)
	})
	return cmd
}
