package evidence

import (
	"bytes"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
)

// unnamedCall is put before the number of a system call whose name is not known.
const unnamedCall = "syscall "

// readCall finds the thread's system call, the file that the call works on, and the
// storage behind that file.
func (t thread) readCall(found note) {
	number, args, inCall := parseCall(t.read("syscall"))
	if !inCall {
		return
	}
	c, named := calls()[number]
	if !named {
		c.name = unnamedCall + strconv.Itoa(number)
	}
	found(func(task *api.StuckTask) { task.Syscall = &c.name })
	file := t.fileOf(c, args)
	if file.path == "" {
		return
	}
	found(func(task *api.StuckTask) { task.Path = &file.path })
	t.readStorage(file, found)
}

// parseCall reads "NUMBER ARG0 … ARG5 SP PC". The text is shorter for a thread that is
// running or is waiting in a page fault, and inCall is then false.
func parseCall(text string) (number int, args [6]uint64, inCall bool) {
	words := strings.Fields(text)
	if len(words) <= len(args) {
		return 0, args, false
	}
	for i := range args {
		args[i], _ = strconv.ParseUint(words[1+i], 0, 64)
	}
	number, err := strconv.Atoi(words[0])
	return number, args, err == nil
}

// A file is what a system call works on. mountID is 0 unless the file is open.
type file struct {
	path    string
	mountID int
}

func (t thread) fileOf(c call, args [6]uint64) file {
	switch c.operand {
	case onDescriptor:
		return t.descriptor(int32(args[0]))
	case onTwoDescriptors:
		// Prefer the destination, because a frozen filesystem blocks only writes.
		to, from := args[2], args[0]
		if c.name == "sendfile" {
			to, from = args[0], args[1]
		}
		if written := t.descriptor(int32(to)); path.IsAbs(written.path) {
			return written
		}
		return t.descriptor(int32(from))
	case onPath:
		return t.named(unix.AT_FDCWD, args[0])
	case onPathAt:
		return t.named(int32(args[0]), args[1])
	case onLink:
		return t.named(unix.AT_FDCWD, args[1])
	case onLinkAt:
		return t.named(int32(args[1]), args[2])
	}
	return file{}
}

func (t thread) descriptor(fd int32) file {
	if fd == unix.AT_FDCWD {
		return file{path: t.ownView(t.link("cwd"))}
	}
	number := strconv.Itoa(int(fd))
	mountID, _ := strconv.Atoi(t.field("fdinfo/"+number, "mnt_id"))
	return file{t.ownView(t.link("fd/" + number)), mountID}
}

// ownView converts a path to the form that the thread and its mount table use. The two
// differ if the thread is in a chroot.
func (t thread) ownView(name string) string {
	if root := t.link("root"); root != "/" && within(name, root) {
		return path.Join("/", strings.TrimPrefix(name, root))
	}
	return name
}

// named finds the file that a system call names by a path. It reads the path from the thread's memory.
func (t thread) named(directory int32, address uint64) file {
	name, readable := t.stringAt(address)
	switch {
	case address == 0 || (readable && name == ""):
		return t.descriptor(directory)
	case !readable:
		return file{}
	case path.IsAbs(name):
		return file{path: path.Clean(name)}
	}
	return file{path: path.Join(t.descriptor(directory).path, name)}
}

// stringAt reads a string from the thread's memory, and never touches a page beyond the
// string's end. The string's own pages are in memory, because the kernel has just copied
// from them. The next page might have to be read from the filesystem that hangs.
func (t thread) stringAt(address uint64) (text string, readable bool) {
	memory, err := os.Open(t.file("mem"))
	if err != nil {
		return "", false
	}
	defer memory.Close()
	for page := uint64(os.Getpagesize()); len(text) < unix.PathMax; {
		chunk := make([]byte, min(page-address%page, unix.PathMax))
		if _, err := memory.ReadAt(chunk, int64(address)); err != nil {
			break
		}
		part, _, ended := bytes.Cut(chunk, []byte{0})
		if text += string(part); ended {
			return text, true
		}
		address += uint64(len(chunk))
	}
	return "", false
}
