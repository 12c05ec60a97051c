// Package e2e tests MCN as its users meet it: real programs on hosts of their own.
package e2e

import (
	"testing"

	"github.com/micro-cloud-node/mcn/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
