// Package private gives a job its own temporary directories and IPC objects, and a
// contained step its own view of cgroups and of podman. It also removes what they leave.
//
// The mounts exist only in the namespaces that a step's anchor and tasks are in. So they
// never appear in the node's mount table, and they go away with the last of those processes,
// even if the manager has died.
package private

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
)

// All the work is done by a helper, which is the manager's own binary with helperVariable
// set. The manager itself must keep its namespaces, and must never wait for a disk.
const (
	helperName     = "stepmgr-private"
	helperVariable = "_STEPMGR_PRIVATE"
)

// A request is the helper's standard input, and has one of its fields set. The helper
// writes an empty line once it has started. It answers with one more line, which is empty
// if all went well, and exits at the end of its input.
type request struct {
	Make    *Spec
	Remove  []string
	Cleanup *Cleanup
}

// The helper runs in init, because the goroutine then stays on the first thread, whose
// namespaces /proc/PID/ns shows.
func init() {
	// Check the arguments too, because PAM runs "stepmgr pam" as root with an environment
	// that a user may have chosen.
	if len(os.Args) != 1 || os.Getenv(helperVariable) == "" {
		return
	}
	fmt.Println()
	var asked request
	err := json.NewDecoder(os.Stdin).Decode(&asked)
	switch {
	case err != nil:
	case asked.Make != nil:
		err = asked.Make.enter()
	case asked.Cleanup != nil:
		err = asked.Cleanup.removeContainers()
	default:
		err = removeAll(asked.Remove)
	}
	fmt.Println(strings.ReplaceAll(cmp.Or(err, errors.New("")).Error(), "\n", "; "))
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}

// A helper is a helper process that has been started, and waits for its request.
type helper struct {
	process  *exec.Cmd
	requests io.WriteCloser
	answers  io.Reader
}

func startHelper() (h helper, err error) {
	h.process = exec.Command("/proc/self/exe")
	h.process.Args, h.process.Env, h.process.Dir = []string{helperName}, []string{helperVariable + "=1", "GOMAXPROCS=1"}, "/"
	if h.requests, err = h.process.StdinPipe(); err == nil {
		h.answers, err = h.process.StdoutPipe()
	}
	if err == nil {
		err = h.process.Start()
	}
	if err == nil {
		// Wait until the helper has created its threads and allocated its memory. The job that
		// it is moved to may have no room for those.
		_, _ = h.answers.Read(make([]byte, 1)) // If the helper has died, run reports that.
	}
	return h, err
}

func (h helper) pid() int { return h.process.Process.Pid }

// run sends a request, calls the function then if the request has succeeded, and waits until
// the helper has exited. If ctx ends first, run returns and the work continues in the
// background.
func (h helper) run(ctx context.Context, asked request, then func() error) error {
	ended := make(chan error, 1)
	go func() {
		_ = json.NewEncoder(h.requests).Encode(asked) // A helper that has died gives no answer.
		answer, err := bufio.NewReader(h.answers).ReadString('\n')
		switch {
		case err != nil:
			err = errors.New("the helper " + helperName + " has died, perhaps at the job's --mem or --pids")
		case answer != "\n":
			err = errors.New(strings.TrimSpace(answer))
		case then != nil:
			err = then()
		}
		h.dismiss()
		ended <- err
	}()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (h helper) dismiss() {
	h.requests.Close()
	_ = h.process.Wait() // Its answer says more than its status.
}

// startHelperIn starts a helper. Unless place is nil, it then calls place to move the helper
// to a cgroup.
func startHelperIn(place func(pid int) error) (helper, error) {
	h, err := startHelper()
	if err == nil && place != nil {
		if err = place(h.pid()); err != nil {
			h.dismiss()
		}
	}
	return h, err
}
