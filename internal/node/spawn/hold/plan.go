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

	wordSize = unsafe.Sizeof(uintptr(0))
)

// A plan is everything that a forked task needs, prepared in advance because the task cannot
// allocate. It lies at the start of one block of memory outside Go's heap, and its addresses
// point into that block. So an anchor can read a plan from a socket after it has entered the
// job, and the pages are then charged to the job.
type plan struct {
	tasks uintptr

	// shellArgv is the address of a table: "/bin/sh", the arguments, and 0.
	shellArgv uintptr
	// prefixes is the address of prefixCount strings in a row. Each is put before
	// the command, in the space at file, to name a file to try.
	prefixes, prefixCount, file uintptr
	// ranks is the address of a table with each task's rankVariable.
	ranks uintptr
	// env is the address of strings in a row, which end with an empty one. A task
	// lists them in the table at envp.
	env, envp uintptr
	// pids is the address of an int32 for each task.
	pids uintptr

	// namespaces is the address of a table of paths, which ends with 0.
	namespaces uintptr

	// These come from Detach. files is the address of a taskFiles for each task.
	detached, setIDs   bool
	reapOnZero         bool
	uid, gid, umask    uintptr
	groups, groupCount uintptr
	dir, files         uintptr

	// The process that forks the tasks fills in the rest.

	// The first task waits on the pipe gate. Once it has truncated the output files, it
	// releases the other tasks through the pipe chain. So writing to the gate twice does no
	// harm.
	gate, chain [2]int32
	// Tasks write a Failure to report.
	report uintptr

	// Space for the arguments of system calls.
	failure         Failure
	signals, oldSet uint64
	action          [4]uint64
	char            byte
}

// taskFiles has the paths of a task's files, and the flags to open them with.
// stderr is 0 for the same file as stdout.
type taskFiles struct{ stdout, stdoutFlags, stderr, stderrFlags uintptr }

// A block is a plan under construction, for use at the address base.
type block struct {
	base  uintptr
	bytes []byte
}

// end returns the address of whatever is added next.
func (b *block) end() uintptr { return b.base + uintptr(len(b.bytes)) }

// addSpace adds zeros at an aligned address.
func (b *block) addSpace(size uintptr) uintptr {
	b.bytes = append(b.bytes, make([]byte, -b.end()%wordSize+size)...)
	return b.end() - size
}

func (b *block) addString(text string) uintptr {
	address := b.end()
	b.bytes = append(append(b.bytes, text...), 0)
	return address
}

// addTable adds strings, and a table of their addresses that ends with 0.
func (b *block) addTable(texts []string) uintptr {
	table := b.addSpace(uintptr(len(texts)+1) * wordSize)
	for i, text := range texts {
		address := b.addString(text)
		copy(b.bytes[table-b.base+uintptr(i)*wordSize:], bytesOf(&address))
	}
	return table
}

// addFiles adds a taskFiles for each task.
func (b *block) addFiles(d *Detach, tasks int) uintptr {
	added := map[string]uintptr{}
	add := func(path string) (address, flags uintptr) {
		if flags = outputFlags; added[path] == 0 {
			if added[path] = b.addString(path); !d.Append {
				flags |= syscall.O_TRUNC
			}
		}
		return added[path], flags
	}
	const size = unsafe.Sizeof(taskFiles{})
	table := b.addSpace(uintptr(tasks) * size)
	for rank := range tasks {
		var entry taskFiles
		files := d.FilesOf(rank)
		if entry.stdout, entry.stdoutFlags = add(files.Stdout); files.Stderr != "" {
			entry.stderr, entry.stderrFlags = add(files.Stderr)
		}
		copy(b.bytes[table-b.base+uintptr(rank)*size:], bytesOf(&entry))
	}
	return table
}

func bytesOf[T plan | taskFiles | uintptr | uint32 | int64 | Failure | Attributes](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}

// EncodePlan lays out the plan for the tasks of spec, for use at the address
// base. Its length does not depend on base.
func EncodePlan(spec Spec, base uintptr) []byte {
	p := plan{tasks: uintptr(spec.Tasks)}
	b := block{base: base}
	b.addSpace(unsafe.Sizeof(p))
	p.pids, p.namespaces = b.addSpace(4*p.tasks), b.addTable(spec.Namespaces)
	if spec.Tasks == 0 {
		copy(b.bytes, bytesOf(&p))
		return b.bytes
	}
	p.shellArgv = b.addTable(append([]string{"/bin/sh"}, spec.Argv...))

	longest := 0
	p.prefixes = b.end()
	for _, prefix := range SearchPrefixes(spec.Argv[0], spec.Env) {
		b.addString(prefix)
		p.prefixCount++
		longest = max(longest, len(prefix))
	}
	p.file = b.addSpace(uintptr(longest + len(spec.Argv[0]) + 1))

	ranks := make([]string, spec.Tasks)
	for rank := range ranks {
		ranks[rank] = rankVariable + "=" + strconv.Itoa(rank)
	}
	p.ranks = b.addTable(ranks)
	p.envp = b.addSpace(uintptr(len(spec.Env)+extraEnvEntries+2) * wordSize)

	if d := spec.Detach; d != nil {
		p.env = b.end()
		b.bytes = appendEnv(b.bytes, spec.Env, nil)
		p.detached, p.setIDs, p.reapOnZero = true, d.SetIDs, d.ReapOnZero
		p.uid, p.gid, p.umask = uintptr(d.UID), uintptr(d.GID), uintptr(d.Umask)
		p.groups, p.groupCount = b.addSpace(0), uintptr(len(d.Groups))
		for _, group := range d.Groups {
			b.bytes = append(b.bytes, bytesOf(&group)...)
		}
		p.dir, p.files = b.addString(d.Dir), b.addFiles(d, spec.Tasks)
	}
	copy(b.bytes, bytesOf(&p))
	return b.bytes
}

// appendEnv appends an environment as plan.env has it. An extra variable replaces
// one of the same name.
func appendEnv(encoded []byte, env, extra []string) []byte {
	replaced := map[string]bool{rankVariable: true}
	for _, entry := range extra {
		replaced[variableName(entry)] = true
	}
	for _, entry := range env {
		if entry != "" && !replaced[variableName(entry)] {
			encoded = append(append(encoded, entry...), 0)
		}
	}
	for _, entry := range extra {
		encoded = append(append(encoded, entry...), 0)
	}
	return append(encoded, 0)
}

// RestoreFileLimit undoes Go's raising of the soft limit on open files, which tasks must not
// inherit. Only package syscall knows the original limit. It restores that limit before any
// exec, even one that fails, so this makes an exec that fails.
func RestoreFileLimit() { _ = syscall.Exec("", nil, nil) }

func variableName(entry string) string {
	for i := range len(entry) {
		if entry[i] == '=' {
			return entry[:i]
		}
	}
	return entry
}

// SearchPrefixes lists the directories that execvp would put before the command. It accesses
// no file, because only the task may do that, with its own identity and under its limits.
func SearchPrefixes(command string, env []string) []string {
	if command == "" || len(split(command, '/')) > 1 {
		return []string{""}
	}
	path := defaultPath
	for _, entry := range env {
		if len(entry) >= len("PATH=") && entry[:len("PATH=")] == "PATH=" {
			path = entry[len("PATH="):]
			break
		}
	}
	prefixes := split(path, ':')
	for i, dir := range prefixes {
		if dir == "" {
			dir = "."
		}
		prefixes[i] = dir + "/"
	}
	return prefixes
}

// split is like strings.Split. Importing package strings would delay the launcher's init.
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
