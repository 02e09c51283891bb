package execfail

import (
	"bytes"
	"context"
	"debug/elf"
	"encoding/binary"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// program returns an ELF file that has nothing but the name of its loader.
func program(t *testing.T, machine elf.Machine, loader string) string {
	const headerSize, segmentSize = 64, 56
	header := elf.Header64{
		Type: uint16(elf.ET_EXEC), Machine: uint16(machine), Version: 1,
		Phoff: headerSize, Ehsize: headerSize, Phentsize: segmentSize, Phnum: 1,
	}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	var file bytes.Buffer
	must(t, binary.Write(&file, binary.LittleEndian, header))
	must(t, binary.Write(&file, binary.LittleEndian, elf.Prog64{Type: uint32(elf.PT_INTERP), Off: headerSize + segmentSize, Filesz: uint64(len(loader) + 1)}))
	return file.String() + loader + "\x00"
}

// fail runs a task that cannot execute its command, and returns its exit status.
func fail(t *testing.T, spec hold.Spec) (hold.Failure, int) {
	t.Helper()
	tasks, err := hold.Start(spec)
	must(t, err)
	must(t, tasks.Release(nil))
	failure, _ := tasks.Failure()
	var status unix.WaitStatus
	_, err = unix.Wait4(tasks.PIDs[0], &status, 0, nil)
	must(t, err)
	return failure, status.ExitStatus()
}

func TestTheRealCauseIsNamed(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	for name, text := range map[string]string{
		"moved": "#! /opt/gone/python -u\n", "crlf": "#!/bin/sh\r\necho\r\n", "nested": "#!./moved\n", "by-plain": "#!./plain\n",
		"loop": "#!./loop\n", "odd\xff": "#!/\x1b[2J\n", "windows": "MZ\x90\x00\x03",
		"musl": program(t, ownMachine, "/lib/ld-gone.so.1"), "foreign": program(t, elf.EM_IA_64, "/lib/ld-gone.so.1"),
	} {
		must(t, os.WriteFile(name, []byte(text), 0o755))
	}
	must(t, os.WriteFile("plain", nil, 0o644))
	must(t, os.Mkdir("directory", 0o755))
	must(t, os.Symlink("gone", "link"))
	must(t, unix.Mkfifo("fifo", 0o755))
	for _, c := range []struct {
		command string
		status  int
		words   string
	}{
		{"./moved", 127, `"./moved": it names the interpreter "/opt/gone/python" in its #! line, which does not exist`},
		{"moved", 127, `"moved": "` + dir + `/moved" names the interpreter "/opt/gone/python"`},
		{"./nested", 127, `"./moved" in its #! line, which names the interpreter "/opt/gone/python"`},
		{"./odd\xff", 127, `"./odd\xff": it names the interpreter "/\x1b[2J"`},
		{"./crlf", 127, "Windows line endings"},
		{"./musl", 127, `needs the ELF loader "/lib/ld-gone.so.1", which does not exist`},
		{"./link", 127, `is a link to "gone", which does not exist`},
		{"gone", 127, "command not found"},
		{"./gone", 127, "command not found"},
		{"./foreign", 126, "another architecture, ia_64"},
		{"./windows", 126, "neither a script nor a whole Linux program"},
		{"./directory", 126, "is a directory"},
		{"./fifo", 126, "not a regular file"},
		{"plain", 126, "has no execute bit"},
		{"./by-plain", 126, `"./plain" in its #! line, which has no execute bit`},
		{"./loop", 126, "one interpreter too many"},
		{strings.Repeat("x", 5000), 126, "too long"},
	} {
		spec := hold.Spec{Tasks: 1, Argv: []string{c.command}, Env: []string{"PATH=/gone:" + dir}}
		failure, status := fail(t, spec)
		attached := Explain(t.Context(), failure, spec)
		spec.Detach = &hold.Detach{Dir: dir}
		if detached := Explain(t.Context(), failure, spec); status != c.status || !strings.Contains(attached, c.words) || detached != attached {
			t.Errorf("want %d and %s\nhave %d and %s\ndetached: %s", c.status, c.words, status, attached, detached)
		}
	}
}

func TestTheHelperLooksOnlyAsTheOwner(t *testing.T) {
	secret := t.TempDir() + "/script"
	must(t, os.WriteFile(secret, []byte("#!/secret\n"), 0o700))
	spec := hold.Spec{Argv: []string{secret}, Detach: &hold.Detach{SetIDs: true, UID: 65534, GID: 65534, Dir: "/"}}
	if got := Explain(t.Context(), hold.Failure{Stage: hold.StageExec, Errno: uint32(unix.ENOENT)}, spec); strings.Contains(got, `"/secret"`) {
		t.Errorf("another user learns %s", got)
	}
}

func TestWithoutTheHelperTheErrnoIsNamed(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	spec := hold.Spec{Argv: []string{"x"}, Detach: &hold.Detach{UID: 7, Dir: "/d", Files: []hold.Files{{Stdout: "o", Stderr: "e"}}}}
	for stage, words := range map[hold.Stage]string{
		hold.StageIdentity: "become user 7", hold.StageDir: `enter the directory "/d"`,
		hold.StageStdout: `output file "o"`, hold.StageStderr: `error file "e"`, hold.StageExec: `execute "x"`,
	} {
		if got := Explain(ctx, hold.Failure{Stage: stage, Errno: uint32(unix.ENOENT)}, spec); !strings.Contains(got, words+": no such file") {
			t.Errorf("want %s in %s", words, got)
		}
	}
}
