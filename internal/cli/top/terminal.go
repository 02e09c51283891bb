package top

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"
)

// The alternate screen, with no cursor and no wrapping. Without wrapping, the
// terminal itself cuts a line that wide characters have made too long.
const (
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l"
	leaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"
)

type terminal struct {
	in, out  *os.File
	original *term.State
	entered  bool
	// painted is what the screen holds, at this size.
	painted       []string
	width, height int
}

func openTerminal(in, out *os.File) (*terminal, error) {
	const instead = `use "stepmgr list", or "stepmgr list --json" in a script`
	original, err := term.GetState(int(in.Fd()))
	if err != nil || !term.IsTerminal(int(out.Fd())) {
		return nil, errors.New("top needs a terminal for its input and output (ssh gives one with -t); otherwise " + instead)
	} else if os.Getenv("TERM") == "dumb" {
		return nil, errors.New("top needs a terminal that can move its cursor, and TERM is dumb; " + instead)
	}
	t := &terminal{in: in, out: out, original: original}
	return t, t.enter()
}

// enter sets the terminal up. It is called again after the process was stopped, because the
// shell has then restored its own settings.
func (t *terminal) enter() error {
	if _, err := term.MakeRaw(int(t.in.Fd())); err != nil {
		return fmt.Errorf("set up the terminal: %w", err)
	}
	if !t.entered {
		fmt.Fprint(t.out, enterScreen)
	}
	t.entered, t.painted = true, nil
	return nil
}

func (t *terminal) leave() {
	if t.entered {
		t.entered = false
		fmt.Fprint(t.out, leaveScreen)
		_ = term.Restore(int(t.in.Fd()), t.original) // It fails only if the terminal has gone.
	}
}

func (t *terminal) size() (width, height int) {
	width, height, _ = term.GetSize(int(t.out.Fd()))
	if width == 0 || height == 0 {
		width, height = 80, 24 // A serial line reports none.
	}
	if width != t.width || height != t.height {
		t.width, t.height, t.painted = width, height, nil
	}
	return width, height
}

// paint writes the lines that have changed, in one write.
func (t *terminal) paint(lines []string) error {
	if !t.entered || slices.Equal(lines, t.painted) {
		return nil
	}
	var frame strings.Builder
	for i, line := range lines {
		if i >= len(t.painted) || t.painted[i] != line {
			fmt.Fprintf(&frame, "\x1b[%dH\x1b[K%s", i+1, line)
		}
	}
	t.painted = lines
	_, err := t.out.WriteString(frame.String())
	return err
}
