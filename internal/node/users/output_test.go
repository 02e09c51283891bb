package users

import (
	"errors"
	"os/exec"
	"testing"
)

func TestOutputComesWithTheFailure(t *testing.T) {
	text, err := outputOf(exec.CommandContext(t.Context(), "sh", "-c", "echo out; echo err >&2; exit 3"))
	if exit, ok := errors.AsType[*exec.ExitError](err); text != "out\n" || !ok || exit.ExitCode() != 3 {
		t.Errorf("have %q, %v", text, err)
	}
	if _, err := outputOf(exec.CommandContext(t.Context(), "no-such-program")); !errors.Is(err, exec.ErrNotFound) {
		t.Errorf("of no program: %v", err)
	}
}
