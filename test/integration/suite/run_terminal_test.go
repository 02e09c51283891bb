//go:build guest

package suite

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/creack/pty"
)

// A console is an interactive bash on a real pseudo-terminal.
type console struct {
	t      *testing.T
	master *os.File
	output syncBuffer
	seen   int
}

func openConsole(t *testing.T) *console {
	t.Helper()
	shell := exec.Command("bash", "--norc", "--noediting", "-i")
	shell.Env = append(os.Environ(), "PS1=outer> ", "TERM=dumb", "HISTFILE=/dev/null")
	master, err := pty.Start(shell)
	must(t, err)
	c := &console{t: t, master: master}
	go io.Copy(&c.output, master) //nolint:errcheck // It ends with the terminal.
	t.Cleanup(func() {
		master.Close()
		_ = shell.Process.Kill()
		_ = shell.Wait()
	})
	c.await("outer> ")
	return c
}

// await consumes the output up to and including text.
func (c *console) await(text string) (before string) {
	c.t.Helper()
	eventually(c.t, func() error {
		var found bool
		if before, _, found = strings.Cut(c.output.String()[c.seen:], text); !found {
			return fmt.Errorf("no %q on the terminal:\n%s", text, c.output.String())
		}
		return nil
	})
	c.seen += len(before) + len(text)
	return before
}

func (c *console) press(keys, then string) (before string) {
	c.t.Helper()
	_, err := c.master.WriteString(keys)
	must(c.t, err)
	return c.await(then)
}

func (c *console) awaitProcessState(pid int, want string) {
	c.t.Helper()
	eventually(c.t, func() error {
		if stat := procStat(pid); stat.State != want {
			return fmt.Errorf("%s is in state %q, not %s:\n%s", stat.Comm, stat.State, want, c.output.String())
		}
		return nil
	})
}

// The same keys are pressed with and without stepmgr, and must do the same.
func TestTerminalBehavesAsWithout(t *testing.T) {
	for _, prefix := range []string{"", "stepmgr run --mem 64M -- ", "stepmgr run --private-tmp -- "} {
		t.Run(fmt.Sprintf("prefix=%q", prefix), func(t *testing.T) {
			onDemand(t)
			enterScratch(t, "/srv")
			c := openConsole(t)
			lastStatus := func(want int) { c.press("echo status=$?\n", fmt.Sprintf("status=%d\r\n", want)); c.await("outer> ") }

			// Ctrl-C ends the command, and the loop around it.
			c.press("for i in 1 2; do "+prefix+"sh -c 'echo round-$0; exec sleep 600' $i; done\n", "round-1")
			c.press("\x03", "outer> ")
			lastStatus(130)

			// A command that handles it gets it once, and goes on.
			c.press(prefix+`sh -c 'trap "echo caught-\$((n+=1))" INT; echo wait$0; until read x; do :; done; echo total=$n' ing`+"\n", "waiting")
			c.press("\x03", "caught-1")
			c.press("go\n", "total=1\r\n")
			c.await("outer> ")
			lastStatus(0)

			// Ctrl-Z stops it, and fg carries on.
			c.press(prefix+`sh -c 'echo $$ >pid; read x; echo got-$x; exit 5'`+"\n", "\n")
			pid := awaitPID(t, "pid")
			c.press("\x1a", "Stopped")
			c.await("outer> ")
			c.awaitProcessState(pid, "T")
			c.press("fg\n", "exit 5")
			c.awaitProcessState(pid, "S")
			c.press("it\n", "got-it")
			c.await("outer> ")
			lastStatus(5)

			// An interactive shell has job control of its own.
			greeting := c.press("PS1='in''ner> ' "+prefix+"bash --norc --noediting -i\n", "inner> ")
			if strings.Contains(greeting, "job control") {
				t.Fatal(greeting)
			}
			c.press("sh -c 'echo $$ >pid2; exec sleep 600'\n", "\n")
			pid = awaitPID(t, "pid2")
			c.press("\x1a", "Stopped")
			c.await("inner> ")
			c.press("fg\n", "sleep 600")
			c.awaitProcessState(pid, "S")
			c.press("\x03", "inner> ")
			// On a terminal of its own the shell leads its session, and has nobody to return to.
			if !strings.Contains(prefix, "private") {
				c.press("suspend\n", "outer> ")
				c.press("fg\n", "inner> ")
			}
			c.press("exit 9\n", "outer> ")
			lastStatus(9)
		})
	}
}
