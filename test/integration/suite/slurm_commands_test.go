//go:build guest

package suite

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

// slurmCommands has the package's links.
const slurmCommands = "/usr/lib/stepmgr/slurm-commands"

// withSlurmCommands is withQueue for scripts that call sbatch and the others.
func withSlurmCommands(t *testing.T) {
	withQueue(t)
	t.Setenv("PATH", slurmCommands+":"+os.Getenv("PATH"))
}

func sbatch(t *testing.T, flags, command string) string {
	t.Helper()
	return spawn(exec.Command("sbatch", append(strings.Fields(flags), "--parsable", "--wrap", command)...)).wait().expect(t, 0).out()
}

func TestCoreSbatchTellsOfAnOverrunEarlyInAPipeline(t *testing.T) {
	withSlurmCommands(t)
	id := sbatch(t, "--mem=64 -p short", "dd if=/dev/zero bs=200M count=1 | cat >/dev/null; srun -l echo goes on")
	expectEnd(t, api.OutOfMemory, id)
	const verdict = "out of memory: a process was OOM-killed by the job's memory limit of 64M"
	contains(t, linesOf("slurm-"+id+".out"), "0: goes on", "job "+id+": "+verdict)
	contains(t, mustSh(t, "sacct -nP -o jobid,state,exitcode,reason -j "+id), id+"|OUT_OF_MEMORY|0:125|"+verdict, id+".0|COMPLETED|0:0|")
	contains(t, ok(t, "status", id), "ignored.partition=short")
}

func TestScancelDoesNotWaitForAJobThatIgnoresIt(t *testing.T) {
	withSlurmCommands(t)
	id := sbatch(t, "", "trap '' TERM; echo >ready; sleep 1000")
	awaitFile(t, "ready")
	equal(t, "squeue after scancel", mustSh(t, "scancel "+id+"; squeue -h -o %T"), "COMPLETING")
	eventually(t, func() error {
		return execShell("grep -q 'JOB " + id + " ON guest CANCELLED' slurm-" + id + ".out").Run()
	})
	ok(t, "cancel", "--grace", "0", id)
}

func TestSlowABatchJobsParentIsNotTheOOMKillersVictim(t *testing.T) {
	withSlurmCommands(t)
	t.Cleanup(func() { mustSh(t, "rm -f /dev/shm/filler") })
	// The memory belongs to no process here, so the largest one is the script's parent.
	id := sbatch(t, "--mem=64", "exec 3>/dev/shm/filler; rm /dev/shm/filler; exec dd if=/dev/zero bs=64k count=2000 >&3")
	expectEnd(t, api.OutOfMemory, id)
	contains(t, linesOf("slurm-"+id+".out"), "memory limit of 64M")

	// The verdict above depends on how much of the program is resident, so also check the worst case.
	id = sbatch(t, "--mem=64", `ahead=$(( ($(cat /proc/$$/oom_score_adj) - $(cat /proc/$PPID/oom_score_adj)) * 64 * 1024 / 1000 ))
		most=$(( $(stat -Lc %s /proc/$PPID/exe) / 1024 + $(awk '/^RssAnon/ {print $2}' /proc/$PPID/status) ))
		echo "the script is $ahead kB ahead of a parent of up to $most kB"; [ $ahead -gt $most ]`)
	expectEnd(t, api.Completed, id)
}

func TestSlowABatchJobOutlastsItsManagerAndKeepsItsSecrets(t *testing.T) {
	withSlurmCommands(t)
	gate := newGate(t)
	script := "#!/bin/sh\n#SBATCH -H --mail-user=secret@example.org\necho >ready; " + gate.wait + "; env | grep -c LAUNCH; exit 3\n" + strings.Repeat("# secret\n", 110_000)
	must(t, os.WriteFile("job", []byte(script), 0o600))
	id := mustSh(t, "sbatch --parsable job; rm job")
	crashManager(t)
	mustSh(t, "scontrol release "+id)
	awaitFile(t, "ready")
	seen := spawn(bob.command("sh", "-c", "ps -eww -o args; stepmgr status --json $0; scontrol show job $0; ! scancel $0", id)).wait().expect(t, 0)
	if contains(t, seen.stdout, "--sbatch-script", "JobState=RUNNING"); strings.Contains(seen.stdout, "secret") {
		t.Errorf("another user sees too much:\n%s", seen.stdout)
	}
	crashManager(t)
	gate.open()
	expectEnd(t, api.StateFailed, id)
	equal(t, "the output", linesOf("slurm-"+id+".out"), "0")
	equal(t, "the exit code", mustSh(t, "sacct -XnP -o exitcode -j "+id), "3:0")
}

func TestSlowABatchJobThatCannotStartSaysWhy(t *testing.T) {
	withSlurmCommands(t)
	id := sbatch(t, "-o /proc/nowhere/out", "true")
	expectEnd(t, api.StateFailed, id)
	contains(t, ok(t, "logs", id), "/proc/nowhere/out", "choose another file")

	id = sbatch(t, "-D /nowhere", "true")
	expectEnd(t, api.StateFailed, id)
	contains(t, mustSh(t, "sacct -Xn -o reason -j "+id), "never ran", "/nowhere")

	id = mustSh(t, `printf '#!/no/such/shell\n' | sbatch --parsable`)
	expectEnd(t, api.StateFailed, id)
	contains(t, linesOf("slurm-"+id+".out"), "check the interpreter")
}

func TestSlowSrunStopsWhenItsReaderDoes(t *testing.T) {
	withSlurmCommands(t)
	contains(t, mustSh(t, "srun -n2 -l yes | head -1"), ": y")
}

func TestSlowOwnManagerCountsABatchJobsCPUsAndEnforcesItsMemory(t *testing.T) {
	withSlurmCommands(t)
	const setUp = "export PATH=" + slurmCommands + ":$PATH; cd $(mktemp -d); trap 'rm -r $PWD' EXIT; "
	if lacks("user-limits") {
		bob.login(t, setUp+"sbatch --mem=64 --wrap true").expect(t, 1, "--mem cannot be enforced")
	}
	r := bob.login(t, setUp+`sbatch -Q -W -n2 -o out --wrap 'squeue -h -o "%i %C"
		for i in 1 2 3; do srun --exact -n1 sh -c "echo in; sleep 1; echo out" & done; wait'; cat out`).expect(t, 0)
	lines := strings.Fields(r.stdout)
	if len(lines) != 8 || len(lines[0]) != len("1000000001") || lines[1] != "2" || strings.Contains(strings.Join(lines, " "), "in in in") {
		t.Errorf("want a numbered job with 2 CPUs, and at most 2 steps at once, from %s", r)
	}
	awaitSh(t, noBobsManager)
}
