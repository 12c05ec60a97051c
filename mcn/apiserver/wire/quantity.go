package wire

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"regexp"

	"k8s.io/apimachinery/pkg/api/resource"
)

// Quantities have arbitrary precision, so parsing or comparing one such as 1e999999999 takes hours.
const maxQuantityLength = 64

var (
	quantityType    = reflect.TypeFor[resource.Quantity]()
	longExponent    = regexp.MustCompile(`[eE][-+]?\d{3,}$`)
	errHugeQuantity = errors.New("a quantity may have at most 64 characters, and two digits in its exponent")
)

// hasHugeNumber reports whether any text in a document would be a huge quantity. Few documents have one.
func hasHugeNumber(data []byte) bool {
	const shortest = len("e100")
	outside := func(r rune) bool {
		return (r < '0' || r > '9') && r != '.' && r != 'e' && r != 'E' && r != '+' && r != '-'
	}
	for number := range bytes.FieldsFuncSeq(data, outside) {
		if len(number) > maxQuantityLength || (len(number) >= shortest && longExponent.Match(number)) {
			return true
		}
	}
	return false
}

// checkQuantities refuses JSON that has a huge number where a type has a quantity.
func checkQuantities(path string, data []byte, into reflect.Type) error {
	if !hasHugeNumber(data) {
		return nil
	}
	if into == quantityType || into == reflect.PointerTo(quantityType) {
		return fmt.Errorf("%s: %w", path[1:], errHugeQuantity)
	}
	for _, part := range partsOf(data, into) {
		if err := checkQuantities(path+part.step, part.data, part.into); err != nil {
			return err
		}
	}
	return nil
}
