//go:build guest

package suite

import (
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/creack/pty"
)

// A topSession is an interactive shell on a pseudo-terminal.
type topSession struct {
	t      *testing.T
	master *os.File
	output syncBuffer
}

func newTopSession(t *testing.T) *topSession {
	t.Helper()
	shell := exec.Command("bash", "--norc", "--noediting", "-i")
	shell.Env = append(os.Environ(), "TERM=xterm", "PS1=ready>", "HISTFILE=")
	master, err := pty.StartWithSize(shell, &pty.Winsize{Rows: 12, Cols: 120})
	must(t, err)
	s := &topSession{t: t, master: master}
	go io.Copy(&s.output, master) //nolint:errcheck // It ends with EIO when the shell does.
	t.Cleanup(func() {
		must(t, shell.Process.Kill())
		_ = shell.Wait()
		master.Close()
	})
	return s
}

func (s *topSession) send(keys string) {
	s.t.Helper()
	_, err := s.master.WriteString(keys)
	must(s.t, err)
}

// screen returns the alternate screen while that is up, and otherwise what was
// written since it was left.
func (s *topSession) screen() string {
	text := s.output.String()
	entered, left := strings.LastIndex(text, "\x1b[?1049h"), strings.LastIndex(text, "\x1b[?1049l")
	if entered <= left {
		return text[max(left, 0):]
	}
	text = regexp.MustCompile(`\x1b\[[0-9;]*[mK]`).ReplaceAllString(text[entered:], "")
	rows := map[int]string{}
	for _, match := range regexp.MustCompile(`\x1b\[(\d+)H([^\x1b]*)`).FindAllStringSubmatch(text, -1) {
		row, _ := strconv.Atoi(match[1])
		rows[row] = match[2]
	}
	var lines []string
	for _, row := range slices.Sorted(maps.Keys(rows)) {
		lines = append(lines, rows[row])
	}
	return strings.Join(lines, "\n")
}

func (s *topSession) await(pattern string) {
	s.t.Helper()
	eventually(s.t, func() error {
		if screen := s.screen(); !regexp.MustCompile(pattern).MatchString(screen) {
			return fmt.Errorf("no %s in:\n%s", pattern, screen)
		}
		return nil
	})
}

func TestSlowTopInATerminal(t *testing.T) {
	withService(t)
	stepmgr("top").expect(t, 125, "needs a terminal", "stepmgr list")
	stepmgr("top", "--interval", "1ms").expect(t, 125, "100ms or more")
	newJob(t, "--id", "idle")
	newJob(t, "--id", "busy", "--mem", "64M", "--pids", "20", "--time", "1h")
	ok(t, "run", "--job", "busy", "--detach", "--cpu-quota", "20", "--", "sh", "-c", "while :; do :; done")

	s := newTopSession(t)
	s.send("before=$(stty -g); stepmgr top --interval 500ms; echo status $? $([ $before = $(stty -g) ] && echo restored)\n")
	s.await(`jobs 2  steps 3.*\nID.*\nidle .*\nbusy +root +running +\d+ +\S+/64M +1/20 +\S+/1h`)
	s.await("`-busy.0 +root +running +[12]\\d/20 +\\S+/64M +1/20 .* sh -c")
	s.send("c")
	s.await(`COMMAND\nbusy .*\n\|-busy.0 .*\n.-busy.main .*\nidle `)
	t.Log("\n" + s.screen())

	mustSh(t, "systemctl stop stepmgr.socket stepmgr.service")
	s.await(`Not current.*\n.*\nbusy `)
	mustSh(t, "systemctl start stepmgr.socket stepmgr.service")
	s.await(`jobs 2  steps 3`)

	must(t, pty.Setsize(s.master, &pty.Winsize{Rows: 5, Cols: 40}))
	s.await(`\n1-2 of 4 .{31}\n`)
	s.send("\x1b[F")
	s.await(`\nidle .*\n3-4 of 4`)
	s.send("q")
	s.await(`status 0 restored`)

	s.send("stepmgr top\n")
	s.await(`jobs 2`)
	s.send("\x1a")
	s.await(`Stopped`)
	s.send("fg\n")
	s.await(`jobs 2`)
	s.send("\x03")
	s.await(`^\x1b\[\?1049l.*ready>`)
}
