package folder

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// firstMarker is a marker as the first release wrote it. Every later release must read it.
const firstMarker = `{"version":1,"handle":"h","folder":"f","claim":"default/data"}`

func TestTheMarkerFormatStands(t *testing.T) {
	root, volume := Root(t.TempDir()), &corev1.PersistentVolume{}
	volume.Spec.CSI = &corev1.CSIPersistentVolumeSource{VolumeHandle: "h"}
	open := func(marker string) error {
		_, err := root.Begin("f")
		if err == nil {
			err = os.WriteFile(filepath.Join(string(root), "f", "volume.json"), []byte(marker), 0o600)
		}
		if err == nil {
			_, err = root.Open(volume, "f")
		}
		return err
	}
	if err := open(firstMarker); err != nil {
		t.Error(err)
	}
	if err := open(strings.Replace(firstMarker, "1", "99", 1)); err == nil || !strings.Contains(err.Error(), "format 99") {
		t.Errorf("a newer marker gave %v", err)
	}
}
