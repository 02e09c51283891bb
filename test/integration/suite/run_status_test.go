//go:build guest

package suite

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

// With "hide-status HOW STATUS", the suite's binary is a program that exits in a
// way for which /proc can show 0. An init function runs on the main thread.
func init() {
	if len(os.Args) != 4 || os.Args[1] != "hide-status" {
		return
	}
	status, _ := strconv.Atoi(os.Args[3])
	if os.Args[2] == "undumpable" {
		if _, _, errno := syscall.Syscall(syscall.SYS_PRCTL, syscall.PR_SET_DUMPABLE, 0, 0); errno != 0 {
			panic(errno)
		}
		syscall.Exit(status)
	}
	go func() {
		for alive(os.Getpid()) {
			time.Sleep(time.Millisecond)
		}
		syscall.Exit(status)
	}()
	_, _, errno := syscall.Syscall(syscall.SYS_EXIT, 0, 0, 0)
	panic(errno)
}

func hideStatus(t *testing.T, how string) string {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	return self + " hide-status " + how
}

// everyKindOfStep prints the exit statuses of a command that is given 3 and then
// 0, each time attached and then detached.
func everyKindOfStep(command string) string {
	return fmt.Sprintf(`for status in 3 0; do
		stepmgr run -- %[1]s $status; echo $?
		stepmgr wait $(stepmgr run --detach -- %[1]s $status) >/dev/null; echo $?
	done`, command)
}

func TestStatusIsNotTheMainThreads(t *testing.T) {
	onDemand(t)
	statuses := mustSh(t, everyKindOfStep(hideStatus(t, "main-thread-first")))
	equal(t, "statuses", strings.Fields(statuses), []string{"3", "3", "0", "0"})
}

func TestStatusOfAnUndumpableProgramWithoutRoot(t *testing.T) {
	onDemand(t)
	statuses := alice.login(t, everyKindOfStep(hideStatus(t, "undumpable"))).expect(t, 0).out()
	equal(t, "statuses", strings.Fields(statuses), []string{"3", "3", "0", "0"})
}

func TestSlowHiddenStatusOutlastsTheManager(t *testing.T) {
	withService(t)
	mustSh(t, "mkfifo detached attached")
	command := hideStatus(t, "main-thread-first")
	detached := startScript(t, "", api.Limits{}, "read x <detached; exec "+command+" 3")
	run := background("run", "sh", "-c", "echo $$ >ready; read x <attached; exec "+command+" 4")
	attached := awaitPID(t, "ready")
	mustSh(t, "systemctl stop stepmgr.socket stepmgr.service; echo >detached; echo >attached")
	awaitGone(t, detached.Pids[0])
	awaitGone(t, attached)
	mustSh(t, "systemctl start stepmgr")
	run.wait().expect(t, 4)
	equal(t, "exit code", finalRecord(t, detached.ID).ExitCode, new(3))
}
