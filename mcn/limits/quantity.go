package limits

import (
	"bytes"
	"errors"
	"regexp"
)

// Quantities have arbitrary precision, so parsing or comparing one such as 1e999999999 takes hours.
const maxQuantityLength = 64

// ErrHugeQuantity is the error for a quantity in which HasHugeNumber finds one.
var ErrHugeQuantity = errors.New("a quantity may have at most 64 characters, and two digits in its exponent")

var longExponent = regexp.MustCompile(`[eE][-+]?\d{3,}$`)

// HasHugeNumber reports whether any text in a document would be a huge quantity. Few documents have one.
func HasHugeNumber(data []byte) bool {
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
