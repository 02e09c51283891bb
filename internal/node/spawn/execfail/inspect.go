package execfail

import (
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// headSize is how much of a file the kernel reads for its "#!" line.
	headSize = 256
	// maxInterpreters is how deep the kernel follows one interpreter to the next.
	maxInterpreters = 5
)

var ownMachine = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[runtime.GOARCH]

// A fault is why a file cannot be executed. The zero value means that none was found.
type fault struct {
	// errno is what the task reports for it.
	errno unix.Errno
	// text is the rest of a sentence that begins with the file's name.
	text string
	// absent says that there is no such file at all.
	absent bool
}

func denied(cause, remedy string) fault {
	return fault{errno: unix.EACCES, text: fmt.Sprintf("%s (%v); %s", cause, unix.EACCES, remedy)}
}

// inspect repeats the checks of execve(2), which has failed with errno. depth counts the
// interpreters that have led to path.
func inspect(path string, errno unix.Errno, depth int) fault {
	info, err := os.Stat(path)
	var filesystem unix.Statfs_t
	switch {
	case errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR):
		if target, err := os.Readlink(path); err == nil {
			return fault{errno: unix.ENOENT, text: fmt.Sprintf("is a link to %q, which does not exist; correct the link", target)}
		}
		return fault{errno: unix.ENOENT, text: "does not exist", absent: true}
	case errors.Is(err, unix.EACCES):
		return denied("is in a directory that may not be entered", "check the directories with \"namei -l\"")
	case err != nil:
		return fault{}
	case info.IsDir():
		return denied("is a directory", "name a program")
	case !info.Mode().IsRegular():
		return denied("is not a regular file", "name a program")
	case unix.Statfs(path, &filesystem) == nil && filesystem.Flags&unix.ST_NOEXEC != 0:
		return denied("is on a file system that is mounted noexec", "copy it to another")
	case info.Mode()&0o111 == 0:
		return denied("has no execute bit", "set it with \"chmod +x\"")
	case unix.Access(path, unix.X_OK) != nil:
		return denied("may be executed only by other users", "ask its owner")
	case depth > maxInterpreters:
		return fault{errno: unix.ELOOP, text: "is one interpreter too many; name a binary in the #! line"}
	}
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return fault{}
	}
	defer file.Close()
	head, _ := io.ReadAll(io.LimitReader(file, headSize)) // What cannot be read shows no fault.
	if line, isScript := strings.CutPrefix(string(head), "#!"); isScript {
		return inspectScript(line, errno, depth)
	}
	return inspectBinary(file, errno, depth)
}

func inspectScript(line string, errno unix.Errno, depth int) fault {
	interpreter := strings.TrimLeft(line, " \t")
	if end := strings.IndexAny(interpreter, " \t\n\x00"); end >= 0 {
		interpreter = interpreter[:end]
	}
	found := inspect(interpreter, errno, depth+1)
	if found.absent && strings.HasSuffix(interpreter, "\r") {
		return fault{errno: found.errno, text: `has Windows line endings (CRLF), so its #! line names no interpreter that exists; convert it with "dos2unix"`}
	} else if found.absent {
		found.text += "; install it, or correct that line"
	}
	return fault{errno: found.errno, text: fmt.Sprintf("names the interpreter %q in its #! line, which %s", interpreter, found.text)}
}

// inspectBinary needs the task's errno, since only the kernel knows which other
// architectures it can run, and so whether it got as far as the loader.
func inspectBinary(file *os.File, errno unix.Errno, depth int) fault {
	program, err := elf.NewFile(file)
	switch {
	case err != nil:
		return fault{errno: unix.ENOEXEC, text: `is neither a script nor a whole Linux program; check it with "file"`}
	case errno == unix.ENOEXEC && program.Machine != ownMachine:
		return fault{errno: errno, text: fmt.Sprintf("is built for another architecture, %s; get a build for %s", machineName(program.Machine), machineName(ownMachine))}
	case errno == unix.ENOEXEC:
		return fault{errno: errno, text: `is an ELF file, but no program; check it with "file"`}
	}
	for _, segment := range program.Progs {
		if segment.Type == elf.PT_INTERP {
			name, _ := io.ReadAll(io.LimitReader(segment.Open(), unix.PathMax))
			loader := unix.ByteSliceToString(name)
			found := inspect(loader, errno, depth+1)
			if found.absent {
				found.text += "; install that loader, or build the program for this system"
			}
			return fault{errno: found.errno, text: fmt.Sprintf("needs the ELF loader %q, which %s", loader, found.text)}
		}
	}
	return fault{}
}

func machineName(machine elf.Machine) string {
	return strings.ToLower(strings.TrimPrefix(machine.String(), "EM_"))
}
