package hold

import (
	"os/exec"
	"path/filepath"
	"testing"
)

// Frames are larger without optimisation, and the linker limits the stack of nosplit code.
func TestDebuggersBuildLinksAndForks(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "debug.test")
	for _, command := range [][]string{
		{"go", "test", "-c", "-vet=off", "-gcflags=all=-N -l", "-o", binary, "../anchor"},
		{binary, "-test.run", "TestFailuresNameTheirStage|TestStatusesComeByRank"},
	} {
		if output, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%q: %v\n%s", command, err, output)
		}
	}
}
