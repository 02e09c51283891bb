package commands

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/creack/pty"
	"github.com/rogpeppe/go-internal/testscript"
)

// pressTab is the script command "press-tab LINES SHELL ARGUMENT…". It starts an
// interactive shell on a terminal, types each line of the file LINES with a Tab
// after it, and prints what the shell has made of the lines.
func pressTab(ts *testscript.TestScript, _ bool, args []string) {
	shell := exec.Command(args[1], args[2:]...)
	shell.Dir = ts.MkAbs(".")
	shell.Env = []string{"TERM=dumb"}
	for _, name := range []string{"PATH", "SOCKETS", "GORACE"} {
		shell.Env = append(shell.Env, name+"="+ts.Getenv(name))
	}
	shell.Env = append(shell.Env, "HOME="+shell.Dir)
	terminal, err := pty.StartWithSize(shell, &pty.Winsize{Rows: 50, Cols: 200})
	ts.Check(err)
	defer terminal.Close()
	defer time.AfterFunc(2*time.Minute, func() { _ = shell.Process.Kill() }).Stop()

	// Ctrl-A goes to the start of the line, where an echo turns it into output.
	var keys strings.Builder
	for line := range strings.Lines(ts.ReadFile(args[0])) {
		fmt.Fprintf(&keys, "%s\t\x01echo >>%s.completed \n", strings.TrimSuffix(line, "\n"), args[1])
	}
	_, err = io.WriteString(terminal, keys.String()+"exit\n")
	ts.Check(err)
	screen, _ := io.ReadAll(terminal) // Reading fails once the shell has gone.
	if err := shell.Wait(); err != nil {
		ts.Fatalf("%v; the screen was %q", err, screen)
	}
	_, err = io.WriteString(ts.Stdout(), ts.ReadFile(args[1]+".completed"))
	ts.Check(err)
}

// fileExists is the script condition "exists:PATH".
func fileExists(condition string) (bool, error) {
	path, ok := strings.CutPrefix(condition, "exists:")
	if !ok {
		return false, fmt.Errorf("unknown condition %q", condition)
	}
	_, err := os.Stat(path)
	return err == nil, nil
}
