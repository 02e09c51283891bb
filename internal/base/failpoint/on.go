//go:build failpoints

package failpoint

import (
	"os"

	"golang.org/x/sys/unix"
)

// Reach kills the process if a test has created /run/stepmgr-failpoints/STAGE. It removes
// the file first, so that the next manager gets past this stage.
func Reach(stage string) {
	if os.Remove("/run/stepmgr-failpoints/"+stage) == nil {
		_ = unix.Kill(os.Getpid(), unix.SIGKILL) // A process may always signal itself.
		select {}
	}
}
