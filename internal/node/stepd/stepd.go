// Package stepd finds the slurmstepd processes, each of which supervises one Slurm step on
// this node. It reads /proc, and never talks to them.
package stepd

import (
	"context"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/internal/node/proc"
)

const (
	name = "slurmstepd"
	// readTimeout limits a read in /proc, which blocks if the process is stuck while it
	// holds the lock on its memory map.
	readTimeout = 2 * time.Second
)

// A Process is one slurmstepd.
type Process struct {
	PID int
	// State is the kernel's letter for it, such as S, or T for stopped.
	State string
	// Job and Step are written as in its title.
	Job, Step string
}

// List finds every slurmstepd on the node. It recognises them by their process titles,
// because on cgroup v1 a slurmstepd need not be in its step's cgroups.
func List(ctx context.Context) []Process { return Among(ctx, proc.Numbers("/proc")) }

// Among finds the slurmstepds among the given processes. It accepts only root's processes,
// because anyone can set that title.
func Among(ctx context.Context, pids []int) (found []Process) {
	for _, pid := range pids {
		if proc.Comm(pid) != name {
			continue
		}
		text, _ := proc.Read(pid, "status") // A process that has exited reads as not root's.
		s := parseStatus(text)
		// A task has its supervisor's title until it execs.
		if !s.root || supervisesStep(ctx, s.parent) {
			continue
		}
		if job, step, ok := parseTitle(read(ctx, pid, "cmdline")); ok {
			found = append(found, Process{PID: pid, State: s.state, Job: job, Step: step})
		}
	}
	return found
}

// supervisesStep reports whether a process is the slurmstepd of a step. It is false for
// the slurmstepd that only holds a job's namespaces, which is the parent of the
// slurmstepds of the job's steps.
func supervisesStep(ctx context.Context, pid int) bool {
	if proc.Comm(pid) != name {
		return false
	}
	title := read(ctx, pid, "cmdline")
	_, _, hasStep := parseTitle(title)
	return hasStep || title == ""
}

// TracksWithoutCgroups reports whether the slurmstepd has loaded a proctrack plugin other
// than proctrack/cgroup.
func (p Process) TracksWithoutCgroups(ctx context.Context) bool {
	maps := read(ctx, p.PID, "maps")
	return strings.Contains(maps, "/proctrack_") && !strings.Contains(maps, "/proctrack_cgroup.so")
}

// A status is the part of /proc/PID/status that we use. Unlike stat and cmdline,
// that file takes no lock which a stuck process may hold.
type status struct {
	state  string
	parent int
	root   bool
}

func parseStatus(text string) (s status) {
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		switch fields[0] {
		case "State:":
			s.state = fields[1]
		case "PPid:":
			s.parent, _ = strconv.Atoi(fields[1])
		case "Uid:":
			s.root = fields[1] == "0"
		}
	}
	return s
}

// read returns a file of /proc/PID, or "" if it cannot.
func read(ctx context.Context, pid int, file string) string {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	done := make(chan string, 1)
	go func() {
		text, _ := proc.Read(pid, file)
		done <- text
	}()
	select {
	case text := <-done:
		return text
	case <-ctx.Done():
		return ""
	}
}

func parseTitle(title string) (job, step string, ok bool) {
	match := regexp.MustCompile(`^slurmstepd: \[(\d+)\.([0-9a-z]+)`).FindStringSubmatch(title)
	if match == nil {
		return "", "", false
	}
	return match[1], match[2], true
}
