package spank

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// A commandRunner runs one of Slurm's commands or systemctl, and returns its output.
type commandRunner func(ctx context.Context, name string, args ...string) (string, error)

// commandsBeside returns a runner that finds commands without PATH, which a prolog does
// not have. It looks first in the installation that the given slurmstepd runs from,
// because Slurm is often built with a prefix of its own.
func commandsBeside(stepd int) commandRunner {
	dirs := []string{"/usr/local/bin", "/usr/bin", "/bin"}
	if program, err := os.Readlink("/proc/" + strconv.Itoa(stepd) + "/exe"); err == nil {
		dirs = append([]string{filepath.Join(filepath.Dir(program), "../bin")}, dirs...)
	}
	return commandsIn(dirs)
}

func commandsIn(dirs []string) commandRunner {
	return func(ctx context.Context, name string, args ...string) (string, error) {
		for _, dir := range dirs {
			if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
				return runCommand(ctx, path, args)
			}
		}
		return "", fmt.Errorf("%s is in none of %s; install it on this node", name, strings.Join(dirs, ", "))
	}
}

func runCommand(ctx context.Context, path string, args []string) (string, error) {
	var stderr bytes.Buffer
	command := exec.CommandContext(ctx, path, args...)
	// A site's wrapper may leave a child that keeps the output open.
	command.Stderr, command.WaitDelay = &stderr, time.Second
	output, err := command.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", path, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return strings.TrimSpace(string(output)), err
}
