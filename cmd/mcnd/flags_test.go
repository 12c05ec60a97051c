package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/micro-cloud-node/mcn/mcn/daemon"
)

func configureWith(t *testing.T, file string, env map[string]string, args ...string) (daemon.Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	return configure(append(args, "--config", path), func(name string) (string, bool) {
		value, ok := env[name]
		return value, ok
	}, io.Discard)
}

func TestFlagsWinOverVariablesAndBothOverTheFile(t *testing.T) {
	config, err := configureWith(t,
		"\ufeff# a comment\r\ndataDir: /file\r\njoin: file\r\ntoken: file\r\ncpus: 2\r\nlabels: {a: file, b: file, c: 3}\r\n---\r\npodCIDR: 10.0.0.0/16\r\n",
		map[string]string{"MCN_JOIN": "variable", "MCN_TOKEN": "variable", "MCN_LABEL": "a=variable,b=variable"},
		"--token", "flag", "--label", "a=flag")
	if err != nil {
		t.Fatal(err)
	}
	got := []string{config.DataDir, config.Join, config.Token, config.Labels["a"], config.Labels["b"], config.Labels["c"], config.PodCIDR.String()}
	if diff := cmp.Diff([]string{"/file", "variable", "flag", "flag", "variable", "3", "10.0.0.0/16"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for _, c := range []struct {
		file string
		env  map[string]string
		args []string
		want string
	}{
		{file: "dataDir: /x\ndatadir: /y\n", want: `line 2: unknown key "datadir"`},
		{file: "memory: lots\n", want: `"lots" is not a positive quantity`},
		{file: "labels: [\n", want: "config.yaml:1: not valid YAML"},
		{file: "labels:\n\ta: b\n", want: "config.yaml:2: not valid YAML: the line is indented with a tab"},
		{file: "join: a\nlogLevel: loud\n", want: "line 2: logLevel: "},
		{file: "join: a\njoin: b\n", want: `line 2: "join" is given twice`},
		{file: "images:\n  cleanupPercent: \"70\"\n", want: "line 2: images.cleanupPercent: want a whole number"},
		{file: "images:\n  registries:\n    r: {http: true}\n", want: `line 3: unknown key "images.registries.r.http"`},
		{env: map[string]string{"MCN_CPUS": "0"}, want: `MCN_CPUS="0": want a positive number`},
		{args: []string{"--advertise", "here"}, want: `--advertise "here": want an IP address`},
		{args: []string{"--label", "bare"}, want: "want KEY=VALUE"},
		{args: []string{"--jion", "x"}, want: "unknown flag: --jion"},
		{args: []string{"join"}, want: "takes only flags"},
	} {
		if _, err := configureWith(t, c.file, c.env, c.args...); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}
