// Package handover hands the descriptors of "stepmgr run" to tasks that an anchor has forked.
//
// That is how a step with mounts of its own is attached, since only root could move
// run's own children into its namespaces. run makes a pair of sockets, and the manager
// gives one end to the tasks as their standard input. Each task begins as stepmgr, with
// its user's rights. It asks on that socket, takes the descriptors, and executes the
// command. So the manager never holds a user's file or terminal.
package handover

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/node/proc"
)

// maxFiles is the most descriptors that the kernel passes in one message.
const maxFiles = 253

// A description is run's answer to a task. The descriptors are sent with it as ancillary
// data.
type description struct {
	// Numbers has the number that each descriptor is to have.
	Numbers []int `json:"numbers"`
	// Terminal says that standard input is a new terminal, which the first task is to control.
	Terminal bool `json:"terminal"`
}

// Command returns the command line of a task that is to execute argv.
func Command(argv []string) []string { return append([]string{"/proc/self/exe", taskFlag}, argv...) }

// An Offer is the side of the handover that "stepmgr run" holds.
type Offer struct {
	// TasksEnd is for api.StepSpec.Relay.
	TasksEnd *os.File

	socket int
	// files are copies, so that the caller may close its own, as it could after a fork.
	files []int
	description
}

// NewOffer offers the descriptors that a child of this process would inherit. For each of
// them, replace returns the descriptor to offer, which may be the same.
func NewOffer(replace func(fd int) int) (*Offer, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	o := &Offer{TasksEnd: os.NewFile(uintptr(pair[1]), "relay"), socket: pair[0]}
	o.Terminal = replace(unix.Stdin) != unix.Stdin
	o.Numbers = slices.DeleteFunc(proc.Numbers("/proc/self/fd"), func(fd int) bool {
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		return err != nil || flags&unix.FD_CLOEXEC != 0
	})
	if len(o.Numbers) > maxFiles {
		o.Close()
		return nil, fmt.Errorf("the command would inherit %d open files, and a step with mounts of its own can take %d; close some, or use --detach", len(o.Numbers), maxFiles)
	}
	for _, fd := range o.Numbers {
		copied, err := unix.FcntlInt(uintptr(replace(fd)), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			o.Close()
			return nil, os.NewSyscallError("fcntl", err)
		}
		o.files = append(o.files, copied)
	}
	return o, nil
}

// Serve answers a number of tasks, each of which then runs its command. It closes the offer.
func (o *Offer) Serve(tasks int) error {
	defer o.Close()
	o.TasksEnd.Close()
	answer, _ := json.Marshal(o.description) // It has only numbers.
	for range tasks {
		n, err := ignoringEINTR(func() (int, error) { return unix.Read(o.socket, make([]byte, 1)) })
		if err == nil && n > 0 {
			_, err = ignoringEINTR(func() (int, error) {
				return unix.SendmsgN(o.socket, answer, unix.UnixRights(o.files...), nil, unix.MSG_NOSIGNAL)
			})
		}
		// The remaining tasks have died before they could ask, which the step's record will
		// show.
		if n <= 0 || errors.Is(err, unix.EPIPE) {
			return nil
		} else if err != nil {
			return fmt.Errorf("hand the open files to the command: %w", err)
		}
	}
	return nil
}

// Close withdraws the offer. A task that has yet to ask exits without running its command.
func (o *Offer) Close() {
	o.TasksEnd.Close()
	for _, fd := range append(o.files, o.socket) {
		unix.Close(fd)
	}
}

func ignoringEINTR(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, unix.EINTR) {
			return n, err
		}
	}
}
