// Package execfail says why a task did not run its command.
//
// The kernel gives one errno for many causes: ENOENT also stands for a missing
// interpreter or loader, and EACCES for a directory or a noexec mount. So this
// package looks at the files, always with the rights of the task's own user.
package execfail

import (
	"context"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

// Explain says why the tasks of spec did not run their command. For detached tasks, a helper
// process inspects the files. If ctx ends before the helper answers, the explanation names
// only the errno.
func Explain(ctx context.Context, failure hold.Failure, spec hold.Spec) string {
	errno := unix.Errno(failure.Errno)
	switch failure.Stage {
	case hold.StageIdentity:
		return fmt.Sprintf("cannot become user %d: %v", spec.Detach.UID, errno)
	case hold.StageDir:
		return fmt.Sprintf("cannot enter the directory %q: %v; start from one that the job's owner may enter", spec.Detach.Dir, errno)
	case hold.StageStdout:
		return fmt.Sprintf("cannot open the output file %q: %v; name one that the job's owner may write", spec.Detach.FilesOf(int(failure.Rank)).Stdout, errno)
	case hold.StageStderr:
		return fmt.Sprintf("cannot open the error file %q: %v; name one that the job's owner may write", spec.Detach.FilesOf(int(failure.Rank)).Stderr, errno)
	}
	if spec.Detach == nil {
		return explainExec(spec.Argv[0], spec.Env, errno)
	}
	if explanation, err := askHelper(ctx, spec, errno); err == nil {
		return explanation
	}
	return cannotExecute(spec.Argv[0], errno.Error())
}

func cannotExecute(command, cause string) string {
	return fmt.Sprintf("cannot execute %q: %s", command, cause)
}

// explainExec looks at the files that a task has tried, in the task's order.
func explainExec(command string, env []string, errno unix.Errno) string {
	switch errno {
	case unix.EAGAIN:
		return cannotExecute(command, `its user has more processes than "ulimit -u" allows; end some, or raise that limit`)
	case unix.E2BIG:
		return cannotExecute(command, errno.Error()+"; pass the data in a file")
	case unix.ETXTBSY:
		return cannotExecute(command, errno.Error()+"; wait until whatever writes the file has closed it")
	}
	for _, prefix := range hold.SearchPrefixes(command, env) {
		path := prefix + command
		// As in a shell, skip a directory of PATH that may not be searched.
		if prefix != "" && unix.Lstat(path, new(unix.Stat_t)) != nil {
			continue
		}
		if found := inspect(path, errno, 0); found.errno == errno && !found.absent {
			if prefix == "" {
				return cannotExecute(command, "it "+found.text)
			}
			return cannotExecute(command, fmt.Sprintf("%q %s", path, found.text))
		}
	}
	if errno == unix.ENOENT {
		return fmt.Sprintf("%q: command not found; check its spelling and PATH", command)
	}
	return cannotExecute(command, errno.Error())
}
