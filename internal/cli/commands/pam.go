package commands

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/users"
	"github.com/stepmgr/stepmgr/migrate"
)

// loginTimeout bounds how long a manager that hangs can hold up a login.
const loginTimeout = 30 * time.Second

func pamCommand() *cobra.Command {
	var insideJob bool
	command := &cobra.Command{
		Use:   "pam [flags]",
		Short: "Put a login into its user's job, when run by pam_exec",
		Long: `pam is run by pam_exec, as /etc/pam.d/stepmgr has it. In the account phase it
fails unless the user has a running job. When the session opens, it moves the
process that serves the login into the extern step of the newest one.

With --inside-job it only tells whether it runs inside a job. /etc/pam.d/stepmgr-stay
uses that to keep sudo and su from leaving the job.`,
		Args: arguments(),
		RunE: func(command *cobra.Command, _ []string) error {
			if insideJob {
				return requireJob()
			}
			ctx, cancel := context.WithTimeout(command.Context(), loginTimeout)
			defer cancel()
			user, phase, err := takePAMEnvironment()
			if err != nil || phase == "close_session" {
				return err
			} else if phase != "account" && phase != "open_session" {
				return errors.New("this command is for the account and session lines of pam_exec; by hand, use \"stepmgr adopt --user\"")
			}
			if err := admitLogin(ctx, user, phase == "open_session"); ctx.Err() != nil && err != nil {
				return errors.New("login refused: the node's job manager does not answer; tell an administrator")
			} else if err != nil {
				return fmt.Errorf("login refused: %w", err)
			}
			return nil
		},
	}
	command.Flags().BoolVar(&insideJob, "inside-job", false, "exit with 0 inside a job, and otherwise with 1")
	return command
}

// requireJob fails unless this process is inside a job. It looks only at the cgroup. Every
// login runs it, so it must not wait for a manager, and the user may have chosen the
// environment.
func requireJob() error {
	if own, err := migrate.Locate(os.Getpid()); err != nil || (placement.Enclosing(own).Slice == "" && !placement.InStepsNamespace()) {
		return exitStatus(1)
	}
	return nil
}

// takePAMEnvironment reads pam_exec's variables, and then clears the environment. Through
// pam_env, users can set variables of their own, including PATH and PAM_USER. pam_exec
// appends its values after those, and os.Getenv would find the first, so this takes the
// last.
func takePAMEnvironment() (user, phase string, err error) {
	environment, err := proc.Read(os.Getpid(), "environ")
	if err != nil {
		return "", "", err
	}
	last := map[string]string{}
	for entry := range strings.SplitSeq(environment, "\x00") {
		name, value, _ := strings.Cut(entry, "=")
		last[name] = value
	}
	os.Clearenv()
	return last["PAM_USER"], last["PAM_TYPE"], os.Setenv("PATH", users.LoginPath)
}

func admitLogin(ctx context.Context, user string, adopt bool) error {
	uid, err := users.UIDOfName(ctx, user)
	if err != nil {
		return err
	}
	jobs, err := runningJobs(ctx, user, uid)
	if err != nil || !adopt {
		return err
	}
	return adoptIntoFirst(ctx, jobs, os.Getppid())
}
