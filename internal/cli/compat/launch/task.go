package launch

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/internal/cli/compat/request"
)

// RunTask sets up the variables and files of one srun task, and then executes the command.
// It returns only if that fails. As in Slurm, the exit status is then the errno.
func RunTask(argv []string) int {
	err := execTask(argv)
	say(os.Stderr, "the task was not started: "+err.Error())
	if errors.Is(err, exec.ErrNotFound) {
		return int(syscall.ENOENT)
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	return cmp.Or(int(errno), 1)
}

// StepName returns Slurm's name for a step that srun has started.
func (p Plan) StepName(native string) string {
	number, err := strconv.Atoi(native)
	if err != nil {
		return "0" // It is the main step of a new job.
	}
	return strconv.Itoa(p.FirstStep + number)
}

func execTask(argv []string) error {
	plan, _, env, err := unpack(os.Environ())
	if err != nil || len(argv) == 0 {
		return cmp.Or(err, errors.New("it has no command"))
	}
	job, native, _ := strings.Cut(env.Get("STEPMGR_STEP_ID"), ".")
	id, _ := forms.IDOf(job)                            // srun has refused a job without a number.
	rank, _ := strconv.Atoi(env.Get("STEPMGR_TASK_ID")) // Every task has it.
	var record *api.Record
	if native == api.MainStep {
		record = statusOf(id)
	}
	describeStart(&env, id, record)
	describeTask(&env, plan.StepName(native), rank)

	// srun has already emptied the files that need it.
	files, err := plan.openFiles(id, plan.StepName(native), rank, false)
	if err == nil {
		err = plan.connect(files, rank)
	}
	if err == nil {
		err = os.Chdir(string(plan.Directory))
	}
	if err != nil {
		return err
	}
	path, err := exec.LookPath(argv[0])
	if errors.Is(err, exec.ErrNotFound) {
		// Slurm also looks in the working directory.
		if _, missing := os.Stat(argv[0]); !errors.Is(missing, fs.ErrNotExist) {
			path, err = "./"+argv[0], nil
		}
	}
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return err
	}
	return fmt.Errorf("execute %q: %w", path, syscall.Exec(path, argv, env))
}

func describeTask(env *request.Environment, step string, rank int) {
	tasks := env.Get("STEPMGR_TASK_COUNT")
	for _, pair := range [][2]string{
		{"SLURM_STEP_ID", step}, {"SLURM_STEPID", step}, {"SLURM_PROCID", strconv.Itoa(rank)}, {"SLURM_LOCALID", strconv.Itoa(rank)},
		{"SLURM_NODEID", "0"}, {"SLURM_TASK_PID", strconv.Itoa(os.Getpid())},
		{"SLURM_STEP_NUM_TASKS", tasks}, {"SLURM_STEP_TASKS_PER_NODE", tasks}, {"SLURM_STEP_NUM_NODES", "1"}, {"SLURM_STEP_NODELIST", forms.Host()},
	} {
		env.Set(pair[0], pair[1])
	}
}

// connect gives a task its standard descriptors, and closes the other tasks' pipes.
func (p Plan) connect(files [3]*os.File, rank int) error {
	for standard, file := range files {
		from := int(file.Fd())
		if rank < len(p.Pipes) && p.Pipes[rank][standard] != 0 {
			from = p.Pipes[rank][standard]
		}
		if from == standard {
			continue
		} else if err := unix.Dup3(from, standard, 0); err != nil {
			return fmt.Errorf("connect its descriptor %d: %w", standard, err)
		}
	}
	for _, pipes := range p.Pipes {
		for _, fd := range pipes {
			if fd != 0 {
				unix.CloseOnExec(fd)
			}
		}
	}
	return nil
}
