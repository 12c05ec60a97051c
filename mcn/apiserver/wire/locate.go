package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"reflect"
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
	if reflect.PointerTo(into).Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return nil
	}
	switch into.Kind() {
	case reflect.Slice:
		for _, item := range valuesOf(data, '[') {
			parts = append(parts, part{fmt.Sprintf("[%d]", len(parts)), item, into.Elem()})
		}
	case reflect.Map:
		for key, member := range valuesOf(data, '{') {
			parts = append(parts, part{fmt.Sprintf("[%.253s]", key), member, into.Elem()})
		}
	case reflect.Struct:
		for key, member := range valuesOf(data, '{') {
			if field := fieldType(into, key); field != nil {
				parts = append(parts, part{"." + key, member, field})
			}
		}
	}
	return parts
}

// valuesOf yields the items of an array, or the members of an object with repeated keys and all.
func valuesOf(data []byte, opening json.Delim) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		decoder := json.NewDecoder(bytes.NewReader(data))
		if first, _ := decoder.Token(); first != opening {
			return
		}
		for decoder.More() {
			var key string
			if opening == '{' {
				token, _ := decoder.Token() // the decoder reports a fault again below
				key, _ = token.(string)
			}
			var value json.RawMessage
			if decoder.Decode(&value) != nil || !yield(key, value) {
				return
			}
		}
	}
}

func fieldType(of reflect.Type, key string) reflect.Type {
	for field := range of.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" && field.Anonymous && field.Type.Kind() == reflect.Struct {
			if inlined := fieldType(field.Type, key); inlined != nil {
				return inlined
			}
		} else if name == key {
			return field.Type
		}
	}
	return nil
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
