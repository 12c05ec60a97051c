package wire

import (
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/micro-cloud-node/mcn/mcn/limits"
)

var quantityType = reflect.TypeFor[resource.Quantity]()

// checkQuantities refuses JSON that has a huge number where a type has a quantity.
func checkQuantities(path string, data []byte, into reflect.Type) error {
	if !limits.HasHugeNumber(data) {
		return nil
	}
	if into == quantityType || into == reflect.PointerTo(quantityType) {
		return fmt.Errorf("%s: %w", path[1:], limits.ErrHugeQuantity)
	}
	for _, part := range partsOf(data, into) {
		if err := checkQuantities(path+part.step, part.data, part.into); err != nil {
			return err
		}
	}
	return nil
}
