package cgroup

import (
	"os"
	"testing"
)

func TestSumAddsOnlyTheNamedCounters(t *testing.T) {
	dir := Dir(t.TempDir())
	if err := os.WriteFile(dir.File("stat"), []byte("anon_thp 100\nanon 1\n\nbad x\nzero 0\nshmem 20\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for want, keys := range map[uint64][]string{21: {"anon", "shmem"}, 1: {"missing", "bad", "anon"}, 0: {"zero"}} {
		if sum := dir.Sum("stat", keys...); sum == nil || *sum != want {
			t.Errorf("%v do not add up to %d", keys, want)
		}
	}
	if dir.Sum("stat", "missing", "bad") != nil || dir.Sum("missing", "anon") != nil {
		t.Error("what cannot be read has a sum")
	}
}
