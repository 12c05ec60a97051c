package containerd

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/micro-cloud-node/mcn/mcn/node/kubelet/container"
)

func TestCheckNamesTheMissingProgram(t *testing.T) {
	const system, private = `{"version":1,"private":false}`, `{"version":1,"private":true}`
	for _, c := range []struct {
		choice    string
		installed []string
		missing   string
	}{
		{system, []string{shimProgram}, "crun or runc"},
		{system, []string{"runc"}, shimProgram},
		{system, []string{"runc", shimProgram}, ""},
		{private, []string{"runc", shimProgram}, "mcnd-containerd-shim must be installed beside mcnd"},
	} {
		dir := t.TempDir()
		t.Setenv("PATH", dir)
		err := os.WriteFile(filepath.Join(dir, choiceFile), []byte(c.choice), 0o600)
		for _, name := range c.installed {
			err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), nil, 0o755))
		}
		if err != nil {
			t.Fatal(err)
		}
		err = Check(dir)
		if (err == nil) != (c.missing == "") || (err != nil && !strings.Contains(err.Error(), c.missing)) {
			t.Errorf("%s with %q: %v", c.choice, c.installed, err)
		}
	}
}

func TestTheChoiceIsRemembered(t *testing.T) {
	dir := t.TempDir()
	recall := func(text string) (choice, error) {
		if err := os.WriteFile(filepath.Join(dir, "runtime.json"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return choose(dir)
	}
	got, err := recall(`{"version":1,"private":false,"snapshotter":"native"}`)
	if err != nil || got != (choice{Version: 1, Snapshotter: "native"}) {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := recall(`{"version":2}`); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("a newer file gave %v", err)
	}
}

func TestUsersComeFromTheImage(t *testing.T) {
	image := accounts{passwd: []byte("app:x:10:20::/home/app:\n"), group: []byte("app:x:20:\nlogs:x:30:app\n")}
	for _, c := range []struct {
		security container.Security
		// want is the user, the group, and all groups.
		want []uint32
	}{
		{container.Security{User: "app"}, []uint32{10, 20, 20, 30}},
		{container.Security{User: "10:5", Groups: []int64{40}}, []uint32{10, 5, 5, 30, 40}},
		{container.Security{User: "10", OnlyGroups: true}, []uint32{10, 20, 20}},
		{container.Security{User: "77"}, []uint32{77, 0, 0}},
	} {
		user, _, err := image.identify(&c.security)
		if got := append([]uint32{user.UID, user.GID}, user.AdditionalGids...); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %v, %v", c.security, got, err)
		}
	}
	if _, _, err := image.identify(&container.Security{User: "stranger"}); err == nil {
		t.Error("an unknown name was accepted")
	}
}
