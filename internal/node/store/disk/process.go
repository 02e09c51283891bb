package disk

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/node/proc"
)

// memoryLimit is many times what the helper needs. A length in a damaged page can
// make bbolt ask for any amount. No rlimit fits: RLIMIT_AS counts the mapped file,
// and RLIMIT_DATA lets one allocation of any size into Go's reserved heap.
const memoryLimit = 256 << 20

// A process is the manager's side of one helper process.
type process struct {
	os    *os.Process
	conns [laneCount]net.Conn
	// ended is closed once the process has been reaped or given up, and fate is set.
	ended chan struct{}
	fate  atomic.Pointer[fate]
	// reaped stays open for as long as the process hangs in the kernel.
	reaped chan struct{}
}

// A fate is how a helper ended.
type fate struct {
	reason string
	// crashed says that the database may be at fault. hung says that the helper did not answer
	// in time.
	crashed, hung bool
}

// firstLine keeps the beginning of what a helper says as it dies.
type firstLine struct{ text []byte }

func (f *firstLine) Write(data []byte) (int, error) {
	f.text = append(f.text, data[:min(len(data), 200-len(f.text))]...)
	return len(data), nil
}

func (f *firstLine) String() string {
	line, _, _ := bytes.Cut(f.text, []byte("\n"))
	return string(line)
}

func startProcess(r role, environment ...string) (*process, error) {
	p := &process{ended: make(chan struct{}), reaped: make(chan struct{})}
	var stderr firstLine
	command := &exec.Cmd{
		// This is the running binary even after an upgrade has replaced its file.
		Path: "/proc/self/exe", Args: []string{r.name}, Dir: "/", Stderr: &stderr,
		// The helper needs two processors, because a thread keeps its processor during a page
		// fault on a hung disk.
		Env:         append(environment, "GOMAXPROCS=2", "GOGC=25", "GODEBUG=disablethp=1", "GOTRACEBACK=none"),
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL},
	}
	for l := range r.lanes {
		ours, theirs, err := socketPair()
		if err != nil {
			p.closeLanes()
			return nil, err
		}
		defer theirs.Close()
		p.conns[l], command.ExtraFiles = ours, append(command.ExtraFiles, theirs)
	}
	started := make(chan error)
	go func() {
		// The kernel sends Pdeathsig when the thread that forked exits.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := command.Start()
		p.os = command.Process
		if started <- err; err != nil {
			return
		}
		err = command.Wait()
		const goCrashStatus = 2
		p.end(fate{reason: cmp.Or(stderr.String(), fmt.Sprint(err)), crashed: command.ProcessState.ExitCode() == goCrashStatus})
		close(p.reaped)
	}()
	if err := <-started; err != nil {
		p.closeLanes()
		return nil, err
	}
	return p, nil
}

func socketPair() (ours net.Conn, theirs *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	file, theirs := os.NewFile(uintptr(pair[0]), "lane"), os.NewFile(uintptr(pair[1]), "lane")
	defer file.Close()
	if ours, err = net.FileConn(file); err != nil {
		theirs.Close()
		return nil, nil, err
	}
	return ours, theirs, nil
}

func (p *process) closeLanes() {
	for _, conn := range p.conns {
		if conn != nil {
			conn.Close()
		}
	}
}

// end kills the process without waiting for it. Only the first call sets its fate.
func (p *process) end(f fate) {
	if p.fate.CompareAndSwap(nil, &f) {
		_ = p.os.Kill() // It may be dead already.
		p.closeLanes()
		close(p.ended)
	}
}

// exchange sends a request and waits for its answer. If it fails, the process has ended.
func (p *process) exchange(l lane, request message, replaceAfter time.Duration) (answer message, err error) {
	answered := make(chan struct{})
	defer close(answered)
	defer time.AfterFunc(firstCheck, func() { p.watch(answered, replaceAfter) }).Stop()
	if err = send(p.conns[l], request); err == nil {
		answer, err = receive(p.conns[l])
	}
	if errors.Is(err, errGarbled) {
		p.end(fate{reason: err.Error(), crashed: true})
	}
	if err != nil {
		<-p.ended
	}
	return answer, err
}

const firstCheck = 50 * time.Millisecond

// watch kills a helper that takes too much memory, or that does not answer although it is not
// waiting for the disk. A helper that is waiting for the disk is left alone, since a new one
// would do no better, and a slow disk must be allowed to finish its work.
func (p *process) watch(answered <-chan struct{}, replaceAfter time.Duration) {
	began := time.Now()
	for lastIOWait, looked := began, began; ; {
		if p.memory() > memoryLimit {
			p.end(fate{reason: fmt.Sprintf("it took more than %d MiB of memory", memoryLimit>>20), crashed: true})
		}
		// Reading the state of every thread is expensive and not urgent, so do it less often.
		if time.Since(looked) > replaceAfter/10 {
			if looked = time.Now(); p.waitsForIO() {
				lastIOWait = looked
			} else if looked.Sub(lastIOWait) > replaceAfter {
				p.end(fate{reason: fmt.Sprintf("it did not answer for %v", replaceAfter), hung: true})
			}
		}
		select {
		case <-answered:
			return
		case <-time.After(min(max(time.Since(began)/10, firstCheck), time.Second)):
		}
	}
}

// memory returns the helper's resident memory without its mapped files, or 0 if /proc cannot be
// read.
func (p *process) memory() uint64 {
	var size, resident, shared uint64
	statm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", p.os.Pid))
	if _, err := fmt.Sscan(string(statm), &size, &resident, &shared); err != nil || shared > resident {
		return 0
	}
	return (resident - shared) * uint64(os.Getpagesize())
}

func (p *process) waitsForIO() bool {
	return slices.ContainsFunc(proc.Threads(p.os.Pid), func(thread int) bool {
		stat, _ := proc.ReadStat(thread)
		return stat.State == "D"
	})
}
