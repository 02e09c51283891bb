package vm

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strings"
	"sync"
)

// Quote returns s as one shell word.
func Quote(s string) string {
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// output runs a host command and puts its complaints into the error.
func output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd.Args[0], err, lastLines(stderr.String()))
	}
	return string(out), nil
}

// lastLines shortens a log to what fits in an error message.
func lastLines(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-30):], "\n")
}

// A transcript collects output that is read while it is still being written.
type transcript struct {
	mu   sync.Mutex
	text []byte
	grew chan struct{} // closed by the next Write; nil if nobody waits
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	if t.grew != nil {
		close(t.grew)
		t.grew = nil
	}
	return len(p), nil
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.text)
}

// await returns once want appears at or after the byte offset from.
func (t *transcript) await(ctx context.Context, from int, want string) error {
	for {
		t.mu.Lock()
		found := bytes.Contains(t.text[from:], []byte(want))
		if t.grew == nil {
			t.grew = make(chan struct{})
		}
		grew := t.grew
		t.mu.Unlock()
		if found {
			return nil
		}
		select {
		case <-grew:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
