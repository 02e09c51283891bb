package compat

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/internal/cli/compat/launch"
)

// streams are the pipes between srun and its tasks. Pipes are needed only if each task
// must get a copy of the input, or if lines must be labelled. Otherwise the tasks use
// their files or srun's own descriptors directly.
type streams struct {
	plan  *launch.Plan
	tasks int
	// ours are the ends that srun keeps, by rank and standard descriptor.
	ours [][3]*os.File

	// closed is notified when srun closes a task's pipe. It is passed as attach.Run.PipeClosed.
	closed chan struct{}

	copying sync.WaitGroup
	// mu keeps the lines of different tasks from mixing, and guards err.
	mu  sync.Mutex
	err error
}

func newStreams(plan *launch.Plan, tasks int, label bool) (*streams, error) {
	s := &streams{plan: plan, tasks: tasks, closed: make(chan struct{}, 1)}
	copyInput := tasks > 1 && len(plan.Input) == 0 && !term.IsTerminal(int(os.Stdin.Fd())) && !sameFile("/dev/stdin", os.DevNull)
	if !copyInput && !label {
		return s, nil
	}
	s.ours, plan.Pipes = make([][3]*os.File, tasks), make([][3]int, tasks)
	for rank := range tasks {
		for standard, wanted := range []bool{copyInput, label, label} {
			if !wanted {
				continue
			}
			var ends [2]int
			if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
				return nil, fmt.Errorf("cannot make pipes for %d tasks: %w; raise ulimit -n, or give each task files with --input and --output", tasks, err)
			}
			theirs, ours := ends[min(standard, 1)], ends[1-min(standard, 1)]
			// Neither call can fail on a new pipe.
			_, _ = unix.FcntlInt(uintptr(theirs), unix.F_SETFD, 0)
			_ = unix.SetNonblock(ours, true)
			plan.Pipes[rank][standard], s.ours[rank][standard] = theirs, os.NewFile(uintptr(ours), "pipe")
		}
	}
	return s, nil
}

// start truncates the tasks' output files, and begins to copy. It is called after the
// tasks have been forked, and before they are released.
func (s *streams) start(id forms.ID, step string) {
	opened := map[string]*os.File{}
	open := func(path string, otherwise *os.File) *os.File {
		if path != "" && opened[path] == nil {
			// The task opens the file too, and reports any error.
			opened[path], _ = launch.OpenOutput(path, !s.plan.Append)
		}
		return cmp.Or(opened[path], otherwise)
	}
	for rank := range s.tasks {
		_, output, errorOutput := s.plan.Paths(id, step, rank)
		to := [3]*os.File{1: open(output, os.Stdout), 2: open(cmp.Or(errorOutput, output), os.Stderr)}
		if s.ours == nil {
			continue
		}
		for standard, from := range s.ours[rank] {
			if from != nil {
				unix.Close(s.plan.Pipes[rank][standard])
			}
			if from != nil && standard > 0 {
				s.copying.Go(func() { s.label(to[standard], from, rank) })
			}
		}
	}
	if s.ours != nil && s.ours[0][0] != nil {
		go s.copyInput()
	}
}

// copyInput gives every task that still reads a copy of the input.
func (s *streams) copyInput() {
	buffer := make([]byte, 32<<10)
	for err, readers := error(nil), s.tasks; err == nil && readers > 0; {
		var size int
		size, err = os.Stdin.Read(buffer)
		readers = 0
		for _, pipes := range s.ours {
			if _, err := pipes[0].Write(buffer[:size]); err == nil {
				readers++
			}
		}
	}
	for _, pipes := range s.ours {
		pipes[0].Close()
	}
	cgroup.Notify(s.closed)
}

// label copies lines with the task's number before each. A line that is longer than the buffer is split.
func (s *streams) label(to io.Writer, from io.ReadCloser, rank int) {
	lines := bufio.NewReaderSize(from, 64<<10)
	for {
		line, errRead := lines.ReadSlice('\n')
		if len(line) == 0 && errRead != nil {
			return
		}
		s.mu.Lock()
		_, err := fmt.Fprintf(to, "%*d: %s\n", len(strconv.Itoa(s.tasks-1)), rank, bytes.TrimSuffix(line, []byte("\n")))
		s.err = cmp.Or(s.err, err)
		s.mu.Unlock()
		if err != nil {
			// The task gets SIGPIPE, as it would without the label.
			from.Close()
			cgroup.Notify(s.closed)
			return
		}
	}
}

// finish waits for the rest of the output. It does not wait if the step still has
// processes, because they could hold a pipe open.
func (s *streams) finish(stepIsEmpty bool) error {
	if stepIsEmpty {
		s.copying.Wait()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil && !errors.Is(s.err, unix.EPIPE) {
		return fmt.Errorf("some of the output is lost: %w", s.err)
	}
	return nil
}
