package reach

import (
	"fmt"
	"os"
	"syscall"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

// DescribeCaller fills in what a manager needs to run a detached command as if this process had forked it.
func DescribeCaller(spec *api.StepSpec) error {
	directory, err := syscall.Getwd()
	if err != nil {
		return fmt.Errorf("the current directory has gone (%w); change to one that exists", err)
	}
	// The manager reads this process's rlimits from the kernel, so restore the one that Go
	// has raised. The umask is sent for the sake of older managers.
	hold.RestoreFileLimit()
	umask := syscall.Umask(0)
	syscall.Umask(umask)
	spec.Directory, spec.Umask, spec.CallerEnvironment = api.Text(directory), new(uint32(umask)), api.Texts(os.Environ()...)
	return nil
}
