package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"

	"go.yaml.in/yaml/v3"

	"github.com/micro-cloud-node/mcn/mcn/daemon"
)

const maxConfigFile = 1 << 20

// unknownField is how the YAML library words an unknown key, in terms of Go's types.
var unknownField = regexp.MustCompile(`field (\S+) not found in type .*`)

func readConfigFile(path string, config *daemon.Config) error {
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("read the configuration: %w", err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxConfigFile+1))
	if err != nil {
		return fmt.Errorf("read the configuration: %w", err)
	}
	if len(data) > maxConfigFile {
		return fmt.Errorf("%s is over %d bytes", path, maxConfigFile)
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	// Every document is read, so that a stray "---" hides no setting.
	for err == nil {
		err = decoder.Decode(config)
	}
	var mismatch *yaml.TypeError
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case errors.As(err, &mismatch):
		return fmt.Errorf("%s: %s", path, unknownField.ReplaceAllString(mismatch.Errors[0], `unknown key "$1"`))
	default:
		return fmt.Errorf("%s: %w", path, err)
	}
}
