package proxy

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestConntrackIsWidenedAndNeverNarrowed(t *testing.T) {
	for before, want := range map[string]string{"7680\n": "32768 131072", "65536\n": "65536\n 131072", "262144\n": "262144\n 262144\n"} {
		dir := t.TempDir()
		buckets, limit := dir+"/nf_conntrack_buckets", dir+"/nf_conntrack_max"
		if err := errors.Join(os.WriteFile(buckets, []byte(before), 0o600), os.WriteFile(limit, []byte(before), 0o600), widenConntrack(dir)); err != nil {
			t.Fatal(err)
		}
		first, _ := os.ReadFile(buckets)
		second, _ := os.ReadFile(limit)
		if got := string(first) + " " + string(second); got != want {
			t.Errorf("from %q: got %q, want %q", before, got, want)
		}
	}
}

func TestALostMCNTakesItsHostNetworkPodsAlong(t *testing.T) {
	r := newRig(t)
	r.serve(r.outside, "far", ":8080")
	r.put(member("b", outsideIP, "10.64.1.0/24"), node("b", corev1.ConditionTrue), readyPod("far", "b", outsideIP), webService())
	conn, err := r.host.dial("tcp", clusterIP+":80", patient)
	r.must(err)
	defer conn.Close()
	if got := exchange(conn, nil, patient); got != "far "+hostIP {
		t.Fatalf("got %q", got)
	}
	r.put(node("b", corev1.ConditionUnknown))
	if got := exchange(conn, nil, patient); got == "silent" {
		t.Error("the client was left waiting")
	}
	if lost := r.proxy.Lost(); !slices.Contains(lost, netip.MustParsePrefix("10.64.1.0/24")) {
		t.Errorf("the lost ranges are %v", lost)
	}
}
