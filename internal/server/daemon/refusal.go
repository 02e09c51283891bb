package daemon

import (
	"errors"
	"io/fs"
	"syscall"
	"time"

	"github.com/stepmgr/stepmgr/internal/node/store"
)

// ExitTryAgain is the exit status of a manager that could not start for a reason
// that may pass. stepmgr.service restarts it then, but never after status 125.
// The number is EX_TEMPFAIL of sysexits.h.
const ExitTryAgain = 75

// retryPause keeps systemd from restarting a failing manager ten times a second.
const retryPause = time.Second

// A refusal is a reason not to start that lasts until somebody corrects it, such as a bad
// configuration.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// MayPass reports whether the error with which Run has failed may be temporary, so that
// starting again could succeed. That is assumed of every error except the known refusals,
// because no time limit is enforced while the service is down.
func MayPass(err error) bool {
	_, refused := errors.AsType[refusal](err)
	return err != nil && !refused && !errors.Is(err, errRunning) && !store.WrittenByNewer(err)
}

// refuseBadSetup marks an error from reading the configuration or the node's setup as a
// refusal. It does not mark a system call that failed for any reason other than a wrong path or
// permission, since a shortage, for example, says nothing about the setup.
func refuseBadSetup(err error) error {
	errno, fromKernel := errors.AsType[syscall.Errno](err)
	wrongPath := errors.Is(errno, fs.ErrNotExist) || errors.Is(errno, fs.ErrPermission) ||
		errno == syscall.EISDIR || errno == syscall.ENOTDIR || errno == syscall.ELOOP
	if err == nil || (fromKernel && !wrongPath) {
		return err
	}
	return refusal{err}
}
