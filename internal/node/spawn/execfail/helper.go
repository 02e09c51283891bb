package execfail

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

// The manager never accesses a caller's path. It executes its own binary with helperVariable
// set, and that helper becomes the job's owner before it inspects any file.
const (
	helperName     = "stepmgr-explain"
	helperVariable = "_STEPMGR_EXPLAIN"
)

// A question is the helper's standard input. Its output is the explanation.
type question struct {
	SetIDs       bool
	UID, GID     int
	Groups       []int
	Dir, Command api.Text
	Env          []api.Text
	Errno        unix.Errno
}

func init() {
	// Check the arguments too, because PAM runs "stepmgr pam" as root with an environment
	// that a user may have chosen.
	if len(os.Args) != 1 || os.Getenv(helperVariable) == "" {
		return
	}
	if err := answer(); err != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

func answer() error {
	var q question
	if err := json.NewDecoder(os.Stdin).Decode(&q); err != nil {
		return err
	}
	// The helper runs outside the job, so the owner must not be able to trace it. Changing
	// its ids after its exec makes it non-dumpable, which prevents that.
	if q.SetIDs {
		if err := syscall.Setgroups(q.Groups); err != nil {
			return err
		} else if err := syscall.Setgid(q.GID); err != nil {
			return err
		} else if err := syscall.Setuid(q.UID); err != nil {
			return err
		}
	}
	if err := os.Chdir(string(q.Dir)); err != nil {
		return err
	}
	var env []string
	for _, entry := range q.Env {
		env = append(env, string(entry))
	}
	_, err := fmt.Print(explainExec(string(q.Command), env, q.Errno))
	return err
}

func askHelper(ctx context.Context, spec hold.Spec, errno unix.Errno) (string, error) {
	d := spec.Detach
	q := question{
		SetIDs: d.SetIDs, UID: int(d.UID), GID: int(d.GID),
		Dir: api.Text(d.Dir), Command: api.Text(spec.Argv[0]), Env: api.Texts(spec.Env...), Errno: errno,
	}
	for _, group := range d.Groups {
		q.Groups = append(q.Groups, int(group))
	}
	input, err := json.Marshal(q)
	if err != nil {
		return "", err
	}
	helper := exec.CommandContext(ctx, "/proc/self/exe")
	helper.Args, helper.Env, helper.Dir = []string{helperName}, []string{helperVariable + "=1"}, "/"
	helper.Stdin = bytes.NewReader(input)
	var output []byte
	// A helper that waits for a hung file system may outlast its SIGKILL.
	ended := make(chan error, 1)
	go func() {
		var err error
		output, err = helper.Output()
		ended <- err
	}()
	select {
	case err := <-ended:
		return string(output), err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}
