package unmanaged

import (
	"fmt"
	"os/exec"
	"slices"
	"testing"
)

func TestBothTreesFindAGrandchild(t *testing.T) {
	shell := exec.Command("sh", "-c", `sh -c 'echo $$; exec cat'; true`)
	input, _ := shell.StdinPipe()
	output, _ := shell.StdoutPipe()
	if err := shell.Start(); err != nil {
		t.Fatal(err)
	}
	defer shell.Wait() //nolint:errcheck // It only has to end.
	defer input.Close()
	var grandchild int
	if _, err := fmt.Fscan(output, &grandchild); err != nil {
		t.Fatal(err)
	}
	want := []int{shell.Process.Pid, grandchild}
	slices.Sort(want)
	for name, childrenOf := range map[string]tree{"read": readTree(), "scanned": scanTree()} {
		if have := childrenOf.descend([]int{shell.Process.Pid}); !slices.Equal(have, want) {
			t.Errorf("%s: want %v, have %v", name, want, have)
		}
	}
}
