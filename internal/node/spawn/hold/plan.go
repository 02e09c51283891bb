package hold

import (
	"strconv"
	"syscall"
	"unsafe"
)

const (
	// rankVariable tells each task which of the step's tasks it is.
	rankVariable = "STEPMGR_TASK_ID"
	defaultPath  = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// The room for what is added to the environment on release.
	extraEnvBytes   = 64 << 10
	extraEnvEntries = 64
)

// A plan is everything that a forked child needs, prepared in advance because
// the child cannot allocate. Addresses are kept as integers, since writing a
// pointer would call into the runtime; keep holds on to their targets.
type plan struct {
	detach *Detach
	env    []string

	candidates []uintptr // the files to try, in order
	argv       []uintptr
	scriptArgv []uintptr // for a file without "#!": the shell, the file, the arguments
	ranks      []uintptr
	envp       []uintptr
	// sharedEnv is mapped into every child, so that it can be written after the
	// fork. It holds NUL-terminated entries, and then an empty one.
	sharedEnv           []byte
	dir, stdout, stderr uintptr
	comm                uintptr
	keep                [][]byte

	// The first task waits at gate, and lets the others through chain once it has
	// truncated the output files. So opening the gate twice does no harm.
	gate, chain          [2]int
	report, reportReader int
	// pids are the anchor's, if there is one, and then the tasks'.
	pids []int32

	// mainStack and pageMask tell an anchor which memory to keep.
	mainStack, pageMask uintptr

	// Space for the arguments of system calls.
	buffer           []byte
	failure          Failure
	blockAll, oldSet uint64
	action           [4]uint64
}

// newPlan returns a plan to close even with an error.
func newPlan(spec Spec, report int) (*plan, error) {
	p := &plan{
		detach:       spec.Detach,
		env:          spec.Env,
		report:       report,
		reportReader: -1,
		pids:         make([]int32, 1+spec.Tasks),
		buffer:       make([]byte, 1+spec.Tasks),
		blockAll:     ^uint64(0),
		gate:         [2]int{-1, -1},
		chain:        [2]int{-1, -1},
	}
	p.comm = p.cString(AnchorName)
	if spec.Tasks == 0 {
		return p, nil
	}
	for _, arg := range spec.Argv {
		p.argv = append(p.argv, p.cString(arg))
	}
	p.argv = append(p.argv, 0)
	p.scriptArgv = append([]uintptr{p.cString("/bin/sh"), 0}, p.argv[1:]...)
	for _, file := range searchPath(spec.Argv[0], spec.Env) {
		p.candidates = append(p.candidates, p.cString(file))
	}
	for rank := range spec.Tasks {
		p.ranks = append(p.ranks, p.cString(rankVariable+"="+strconv.Itoa(rank)))
	}
	if d := spec.Detach; d != nil {
		p.dir, p.stdout = p.cString(d.Dir), p.cString(d.Stdout)
		if d.Stderr != "" {
			p.stderr = p.cString(d.Stderr)
		}
	}
	size := extraEnvBytes
	for _, entry := range spec.Env {
		size += len(entry) + 1
	}
	p.envp = make([]uintptr, len(spec.Env)+extraEnvEntries+2)
	var err error
	if p.sharedEnv, err = syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED|syscall.MAP_ANON); err != nil {
		return p, err
	}
	if err := syscall.Pipe2(p.gate[:], syscall.O_CLOEXEC); err != nil {
		return p, err
	}
	restoreFileLimit()
	return p, syscall.Pipe2(p.chain[:], syscall.O_CLOEXEC)
}

// close releases the forking process's own share of a plan.
func (p *plan) close() {
	for _, fd := range []int{p.gate[0], p.gate[1], p.chain[0], p.chain[1]} {
		syscall.Close(fd)
	}
	_ = syscall.Munmap(p.sharedEnv) // A plan without tasks has none.
}

// restoreFileLimit undoes Go's raising of the soft limit on open files, which
// tasks must not inherit. Only package syscall knows the original, and it puts
// that back before any exec, also one that fails.
func restoreFileLimit() { _ = syscall.Exec("", nil, nil) }

func (p *plan) cString(text string) uintptr {
	bytes := append([]byte(text), 0)
	p.keep = append(p.keep, bytes)
	return uintptr(unsafe.Pointer(&bytes[0]))
}

// setEnv publishes the environment. An extra variable replaces one of its name.
func (p *plan) setEnv(extra []string) error {
	replaced := map[string]bool{rankVariable: true}
	for _, entry := range extra {
		replaced[variableName(entry)] = true
	}
	block := p.sharedEnv[:0]
	for _, entry := range p.env {
		if entry != "" && !replaced[variableName(entry)] {
			block = append(append(block, entry...), 0)
		}
	}
	for _, entry := range extra {
		block = append(append(block, entry...), 0)
	}
	if len(extra) > extraEnvEntries || len(block) >= len(p.sharedEnv) {
		return syscall.E2BIG
	}
	return nil
}

func variableName(entry string) string { return split(entry, '=')[0] }

// searchPath lists the files that execvp would try. It looks at none of them:
// that is for the task, with its own identity and under its limits.
func searchPath(command string, env []string) []string {
	if command == "" || len(split(command, '/')) > 1 {
		return []string{command}
	}
	path := defaultPath
	for _, entry := range env {
		if len(entry) >= len("PATH=") && entry[:len("PATH=")] == "PATH=" {
			path = entry[len("PATH="):]
			break
		}
	}
	var files []string
	for _, dir := range split(path, ':') {
		if dir == "" {
			dir = "."
		}
		files = append(files, dir+"/"+command)
	}
	return files
}

// split is strings.Split, whose package would delay the anchor's init.
func split(text string, separator byte) []string {
	var parts []string
	start := 0
	for i := range len(text) {
		if text[i] == separator {
			parts, start = append(parts, text[start:i]), i+1
		}
	}
	return append(parts, text[start:])
}
