package logout

import (
	"fmt"
	"os"
	"strconv"
	"time"

	notify "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/node/logind"
)

const (
	// HolderFlag, followed by a uid, makes the program call RunHolder.
	HolderFlag = "--hold-session"
	holderName = "stepmgr-session"
)

// HolderUnit names the service that holds a session for a user.
func HolderUnit(uid uint32) string { return fmt.Sprintf("%s-%d.service", holderName, uid) }

// RunHolder keeps a session open until a signal ends the process. It is a process
// of its own so that the session outlasts the manager. It returns an exit status.
func RunHolder(uidText string) int {
	uid, err := strconv.ParseUint(uidText, 10, 32)
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s takes a uid, not %q\n", HolderFlag, uidText)
		return 1
	}
	_ = os.WriteFile("/proc/self/comm", []byte(holderName), 0) // The name is only for ps.
	// Report readiness at once, so that a hung logind does not hold up systemd's start job.
	_, _ = notify.SdNotify(false, notify.SdNotifyReady)
	if err := logind.OpenSession(uint32(uid)); err != nil {
		fmt.Fprintf(os.Stderr, "cannot open a session for user %d, so a logout may delete the shared memory of their jobs: %v\n", uid, err)
		// Exit and let systemd start a new holder, since this one may be in a half-made
		// session.
		time.Sleep(retryPause)
		return 1
	}
	for {
		_ = unix.Pause()
	}
}
