//go:build guest

package suite

import (
	"strconv"
	"syscall"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

func TestLostLauncherIsReplaced(t *testing.T) {
	withService(t)
	running := startScript(t, "", api.Limits{}, "exec sleep 600")
	launcher, err := strconv.Atoi(mustSh(t, "pgrep -P $(systemctl show -P MainPID stepmgr) -x "+hold.LauncherName))
	must(t, err)
	must(t, syscall.Kill(launcher, syscall.SIGKILL))
	ok(t, "run", "true")
	equal(t, "its earlier step", status(t, running.ID).State, api.Running)
	ok(t, "cancel", running.Job)
}
