package forecast

import (
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func TestAHugeQuantityIsRefused(t *testing.T) {
	_, err := decode([]byte(`{"apiVersion":"v1","kind":"Pod","spec":{"overhead":{"cpu":"1e999999999"}}}`))
	if !apierrors.IsBadRequest(err) || !strings.Contains(err.Error(), "spec.overhead[cpu]: a quantity may have at most") {
		t.Errorf("got %v", err)
	}
}
