package inspect

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/internal/explain"
)

// Subject names the step in a sentence.
func (s Step) Subject() string {
	if s.Step == "" {
		return "Slurm job " + s.Job
	}
	return "Slurm step " + s.String()
}

// Explain says what one of the step's faults means, and gives a command to try.
func (s Step) Explain(fault Fault) (meaning, command string) {
	switch fault {
	case StepdStopped:
		return fmt.Sprintf("its slurmstepd, process %d, is stopped, so the step cannot end and slurmd hangs when it asks about it", s.Stepd.PID),
			fmt.Sprintf("kill -CONT %d", s.Stepd.PID)
	case StepdOutlived:
		if s.Stepd.blocked() {
			return fmt.Sprintf("it has no tasks, and its slurmstepd, process %d, is blocked in the kernel; if that lasts, it is wedged", s.Stepd.PID),
				fmt.Sprintf("cat /proc/%d/stack  # it goes on once what it waits for answers", s.Stepd.PID)
		}
		return fmt.Sprintf("its slurmstepd, process %d, has outlived its tasks; if that lasts, it is wedged", s.Stepd.PID),
			fmt.Sprintf("grep . /proc/%[1]d/task/*/stack  # then, as a last resort: kill -KILL %[1]d", s.Stepd.PID)
	case StepdMissing:
		pids := make([]string, len(s.Pids))
		for i, pid := range s.Pids {
			pids[i] = strconv.Itoa(pid)
		}
		return "it has processes, but no slurmstepd is left to end them", "kill -KILL " + strings.Join(pids, " ")
	case Unkillable:
		if len(s.Unkillable) == 0 {
			return "a task survived SIGKILL for a while", "stepmgr why --slurm " + s.String()
		}
		return survivor(s.Unkillable[0]), fmt.Sprintf("cat /proc/%d/stack  # it dies once what it waits for answers", s.Unkillable[0].PID)
	}
	return fmt.Sprintf("its cgroups are empty and were not removed (%s)", s.Cgroups[0]), s.removal()
}

// removal returns the command that removes the step's cgroups. The command also tries to
// remove the job's cgroups, which fails harmlessly if the job has other steps.
func (s Step) removal() string {
	command := safetext.Command(append([]string{"find"}, s.Cgroups...)) + " -depth -type d -delete"
	if s.Step == "" {
		return command
	}
	jobs := []string{"rmdir"}
	for _, dir := range s.Cgroups {
		jobs = append(jobs, dir[:strings.LastIndexByte(dir, '/')])
	}
	return command + " && { " + safetext.Command(jobs) + " 2>/dev/null || true; }"
}

// survivor says what a task that survives SIGKILL waits for.
func survivor(task api.StuckTask) string {
	text := fmt.Sprintf("process %d", task.PID)
	add := func(format string, value *string) {
		if value != nil {
			text += fmt.Sprintf(format, safetext.Line(*value))
		}
	}
	add(" (%s)", task.Comm)
	text += " survives SIGKILL"
	add(", in %s", task.Syscall)
	add(", on %s", task.Path)
	add(", on the mount %s", task.Mount)
	add(" (%s)", task.FSType)
	add(", waiting in %s", task.Wchan)
	return text
}

// OOMKills says which limit caused the step's OOM kills, or returns "" if there were none.
func (s Step) OOMKills() string {
	if s.OOM == nil || s.OOM.Kills == 0 {
		return ""
	}
	return explain.OOM(api.Record{OOM: s.OOM})
}

// Describe tells all that is known of the step, in lines that are safe to print.
func (s Step) Describe() []string {
	head := s.Subject() + " has " + quantity.FormatCount(len(s.Pids), "process")
	if s.Stepd != nil {
		head += fmt.Sprintf(", under slurmstepd %d", s.Stepd.PID)
	}
	lines := []string{head + "."}
	say := func(text string) { lines = append(lines, "  "+strings.ToUpper(text[:1])+text[1:]+".") }
	for _, fault := range s.Faults {
		meaning, command := s.Explain(fault)
		say(meaning)
		for i := 1; fault == Unkillable && i < len(s.Unkillable); i++ {
			say(survivor(s.Unkillable[i]))
		}
		lines = append(lines, "  Try: "+command)
	}
	switch kills := s.OOMKills(); {
	case kills != "":
		say(kills)
	case s.faulty():
	case s.OOM == nil:
		say("nothing is wrong with it; the kernel counts no OOM kills for it")
	default:
		say("nothing is wrong with it, and nothing was OOM-killed")
	}
	for i, line := range lines {
		lines[i] = safetext.Line(line)
	}
	return lines
}
