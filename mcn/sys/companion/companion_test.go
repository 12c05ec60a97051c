package companion

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestOnlyCompanionsAreListed(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"mcnd", "mcnd-", "mcnd-containerd-shim", "mcnd-schemas", "mcnd-schemas.dpkg-new", "mcnd-a b c", "mcn-aws"} {
		if err := os.WriteFile(filepath.Join(dir, name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	names, err := In(dir)
	if err != nil || !slices.Equal(names, []string{"mcnd-containerd-shim", "mcnd-schemas"}) {
		t.Errorf("got %q, %v", names, err)
	}
}

func TestAMissingCompanionIsNamed(t *testing.T) {
	_, err := Path("absent")
	if err == nil || !strings.Contains(err.Error(), "mcnd-absent must be installed beside mcnd") {
		t.Errorf("got %v", err)
	}
}
