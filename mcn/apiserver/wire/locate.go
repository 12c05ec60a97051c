package wire

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	kjson "sigs.k8s.io/json"
)

// locate returns the error of decoding JSON into a type, led by the path of the value at fault.
// The decoder names no field for a bad quantity, time or base64, and never an item of a list.
func locate(path string, data []byte, into reflect.Type) error {
	err := kjson.UnmarshalCaseSensitivePreserveInts(data, reflect.New(into).Interface())
	if err == nil {
		return nil
	}
	for _, part := range partsOf(data, into) {
		if err := locate(path+part.step, part.data, part.into); err != nil {
			return err
		}
	}
	if mismatch := (*json.UnmarshalTypeError)(nil); errors.As(err, &mismatch) {
		err = fmt.Errorf("cannot unmarshal %.40s into %s", mismatch.Value, noun(mismatch.Type))
	}
	if path == "" {
		return err
	}
	return fmt.Errorf("%s: %w", path[1:], err)
}

type part struct {
	step string
	data []byte
	into reflect.Type
}

// partsOf splits a JSON object or array into the values that a type has a place for.
func partsOf(data []byte, into reflect.Type) (parts []part) {
	for into.Kind() == reflect.Pointer {
		into = into.Elem()
	}
	var items []json.RawMessage
	var members map[string]json.RawMessage
	switch kind := into.Kind(); {
	case reflect.PointerTo(into).Implements(reflect.TypeFor[json.Unmarshaler]()):
	case kind == reflect.Slice && json.Unmarshal(data, &items) == nil:
		for i, item := range items {
			parts = append(parts, part{fmt.Sprintf("[%d]", i), item, into.Elem()})
		}
	case kind == reflect.Map && json.Unmarshal(data, &members) == nil:
		for _, key := range slices.Sorted(maps.Keys(members)) {
			parts = append(parts, part{fmt.Sprintf("[%.253s]", key), members[key], into.Elem()})
		}
	case kind == reflect.Struct && json.Unmarshal(data, &members) == nil:
		for field := range into.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if name == "" && field.Anonymous {
				parts = append(parts, partsOf(data, field.Type)...)
			} else if member, ok := members[name]; ok {
				parts = append(parts, part{"." + name, member, field.Type})
			}
		}
	}
	return parts
}

func noun(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Struct, reflect.Map:
		return "a map"
	case reflect.Slice:
		return "a list"
	case reflect.String:
		return "a string (put the value in quotes)"
	default:
		return t.Kind().String()
	}
}
