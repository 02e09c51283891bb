package inspect

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// An ID names a step of Slurm, or with an empty Step a whole job.
type ID struct {
	// Job is the job's number. It is a SLUID, the id by which newer Slurm names a job's
	// cgroup, if no slurmstepd is left from which to learn the number.
	Job  string `json:"job"`
	Step string `json:"step"`
}

func (id ID) String() string {
	if id.Step == "" {
		return id.Job
	}
	return id.Job + "." + id.Step
}

// ParseID reads JOB or JOB.STEP. It also accepts the numbers by which Slurm names the
// batch, extern and interactive steps to its hooks.
func ParseID(text string) (ID, error) {
	job, step, hasStep := strings.Cut(text, ".")
	id := ID{withoutLeadingZeros(job), stepName(withoutLeadingZeros(step))}
	if !isNumber(job) && !isSLUID(job) {
		return ID{}, fmt.Errorf("bad Slurm job id %.40q: give the plain number, which \"squeue -o %%A\" also shows for a task of an array", job)
	} else if hasStep && !isNumber(step) && step != "batch" && step != "extern" && step != "interactive" {
		return ID{}, fmt.Errorf("bad Slurm step %.40q: give a number, batch, extern or interactive", step)
	}
	return id, nil
}

func withoutLeadingZeros(text string) string {
	if number, err := strconv.ParseUint(text, 10, 32); err == nil {
		return strconv.FormatUint(number, 10)
	}
	return text
}

func stepName(step string) string {
	switch step {
	case "4294967290":
		return "interactive"
	case "4294967291", "4294967294": // Slurm used the second number up to 20.02, here and below.
		return "batch"
	case "4294967292", "4294967295":
		return "extern"
	}
	return step
}

func isNumber(text string) bool {
	_, err := strconv.ParseUint(text, 10, 32)
	return err == nil
}

func isSLUID(text string) bool {
	digits, ok := strings.CutPrefix(text, "s")
	return ok && len(digits) == 13 && strings.Trim(digits, "0123456789ABCDEFGHJKMNPQRSTVWXYZ") == ""
}

// jobOfDirectory returns the job id in the name of a job's cgroup.
func jobOfDirectory(name string) (string, bool) {
	number, ok := strings.CutPrefix(name, "job_")
	return number, ok && isNumber(number) || isSLUID(name)
}

// compare orders ids, so that numbers are in numeric order.
func (id ID) compare(other ID) int {
	return cmp.Or(
		cmp.Compare(len(id.Job), len(other.Job)), cmp.Compare(id.Job, other.Job),
		cmp.Compare(len(id.Step), len(other.Step)), cmp.Compare(id.Step, other.Step))
}
