package request

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/cli/compat/getopt"
	"github.com/stepmgr/stepmgr/internal/explain"
)

var (
	node   = Capacity{CPUs: 16, MemoryBytes: 64<<30 + 5, GPUs: 4}
	caller = Caller{User: "alice", Host: "box", Directory: "/home/alice", Now: time.Unix(0, 0), Environment: Environment{"A=1", "PATH=/bin", "SLURM_ARRAY_TASK_ID=3", "SLURM_CONF=x"}}
)

func parse(t *testing.T, table getopt.Table, lines ...string) (Options, error) {
	t.Helper()
	var sources [][]getopt.Option
	for _, line := range lines {
		options, _, err := table.Parse(strings.Fields(line))
		if sources = append(sources, options); err != nil {
			t.Fatal(err)
		}
	}
	return Merge(sources...)
}

func batch(t *testing.T, lines ...string) (Batch, error) {
	t.Helper()
	options, err := parse(t, SbatchOptions(), lines...)
	if err != nil {
		return Batch{}, err
	}
	return options.Batch("/home/alice/job.sh", caller, node)
}

func TestOptionsBecomeLimits(t *testing.T) {
	for line, want := range map[string]string{
		"":                                      "--cpus 1",
		"-N1-4 -n3 -c2 --mem-per-cpu=1G":        "--cpus 6 --mem 6G",
		"--ntasks-per-node=4 -O -t 0:61":        "--cpus 1 --time 2m",
		"--mem=0 --exclusive --gres=gpu:1,x:2":  "--cpus 16 --mem 64G --gres x:2,gpu:4",
		"-G a100:2 --cpus-per-gpu=3":            "--cpus 6 --gres gpu:a100:2",
		"--gpus-per-task=2 -n2 --mem-per-gpu=1": "--cpus 2 --mem 4M --gres gpu:4",
		"--gres=gres/gpu:2 --ntasks-per-gpu=2":  "--cpus 4 --gres gpu:2",
		"-n4 --ntasks-per-gpu=2":                "--cpus 4 --gres gpu:2",
		"--gpus=0 --mincpus=3":                  "--cpus 3 --gres none",
	} {
		if b, err := batch(t, line); err != nil || explain.Request(b.Spec.Limits) != want {
			t.Errorf("%q: want %s, have %s, %v", line, want, explain.Request(b.Spec.Limits), err)
		}
	}
}

func TestWhatCannotBeHonouredIsRefusedByName(t *testing.T) {
	for _, line := range strings.Split("--nodes=2|--nodes=2-4|--ntasks-per-node=2 -n4|--exclusive=user|--exclusive=no|--cpus-per-gpu=2|--cpus-per-gpu=2 -c8 -G1|--ntasks-per-gpu=2 -n3|--licenses=x|--deadline=now|--mem-per-gpu=1G|--mem=1 --mem-per-cpu=1|"+
		"--array=0-4000000000|--dependency=aftercorr:1|--dependency=afterok:|--dependency=afterok:1.0|--dependency=afterok:1_[0-999999]|--kill-on-invalid-dep=no|"+
		"--signal=USR1@soon|--ntasks=99999999999|--gpus=many:x|--gpus=1 --gres=gpu:2|--mem-per-cpu=9999999T -c9999|--export==1|--open-mode=|--nice=x|--oom-kill-step=2|--job-name="+strings.Repeat("x", 257), "|") {
		name, _, _ := strings.Cut(line, "=")
		if _, err := batch(t, line); err == nil || !strings.Contains(err.Error(), name) || !strings.Contains(err.Error(), "; ") {
			t.Errorf("%.60q: want its name and a remedy, have %v", line, err)
		}
	}
}

func TestALaterSourceWins(t *testing.T) {
	b, err := batch(t, "--mem=1G -J script --no-requeue -p a", "-J variable", "--mem-per-cpu=5 --requeue -p b")
	if err != nil || b.Spec.Label != "variable" || *b.Spec.Limits.MemoryBytes != 5<<20 || slices.Contains(b.Spec.Notes, "slurm.requeue=no") || b.Spec.Notes[0] != "ignored.partition=b" {
		t.Errorf("%+v, %v", b.Spec, err)
	}
}

func TestOptionsWithoutEffectAreAllNoted(t *testing.T) {
	for _, name := range getopt.Of(ignored, ignoredBySbatch).Names() {
		if b, err := (Options{name: "x"}).Batch("job", caller, node); err != nil || !slices.Contains(b.Spec.Notes, "ignored."+name+"=x") {
			t.Errorf("--%s gives %v, %v", name, b.Spec.Notes, err)
		}
	}
}

func TestTheManualNamesEveryOptionThatIsHonouredOrRefused(t *testing.T) {
	manual, err := os.ReadFile("../../../../docs/slurm-commands.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range getopt.Of(honoured, honouredBySbatch, honouredBySrun, refused, refusedBySbatch, refusedBySrun).Names() {
		if !strings.Contains(string(manual), "`--"+name+"`") && name != "usage" && name != "tasks-per-node" {
			t.Errorf("the manual lacks --%s", name)
		}
	}
}

func TestScheduling(t *testing.T) {
	b, err := batch(t, "-H -a [1-9:2%3] --nice=5000 -b now+60 -d afterok:1:1000000002_[3-4],afternotok:2042000007,after:5,6,singleton")
	s := b.Submission
	have := fmt.Sprintln(s.Hold, s.Array, s.Priority, s.Begin.Unix(), s.AfterOK, s.AfterFail, s.AfterStart, s.After, b.Singleton, b.Files.Output, err)
	if want := "true 1-9:2%3 -1000 60 [1 u2_3 u2_4] [42_7] [5] [6] true slurm-%A_%a.out <nil>\n"; have != want {
		t.Errorf("want %shave %s", want, have)
	}
}

func TestAWarningGoesToTheScriptOnlyWithB(t *testing.T) {
	for line, want := range map[string]api.Warning{
		"-t5 --signal=B:USR2@30": {Number: 12, BeforeUSec: 30e6}, "-t5 --signal=RB:10": {Number: 10, BeforeUSec: 60e6},
		"-t1 --signal=B:INT@90": {Number: 2, BeforeUSec: 30e6}, "-t5 --signal=USR2@90": {},
	} {
		if b, err := batch(t, line); err != nil || *cmp.Or(b.Spec.Limits.Signal, new(api.Warning)) != want {
			t.Errorf("%s: want %v, have %v, %v", line, want, b.Spec.Limits.Signal, err)
		}
	}
}

func TestExport(t *testing.T) {
	for export, want := range map[string]string{"ALL": "1 ", "NONE": " ", "A": "1 ", "B='x,y'": " x,y", "ALL,A=2,B=": "2 "} {
		b, err := batch(t, "--export="+export)
		env := b.Environment
		if have := env.Get("A") + " " + env.Get("B"); err != nil || have != want || env.Get("PATH")+env.Get("SLURM_CONF")+env.Get("SLURM_ARRAY_TASK_ID") != "/binx" {
			t.Errorf("%s: want %q, have %v, %v", export, want, env, err)
		}
	}
}

func TestAStepInheritsFromItsJobWhatItDoesNotSay(t *testing.T) {
	job := Environment{"SLURM_NTASKS=4", "SLURM_CPUS_PER_TASK=2", "SLURM_OPEN_MODE=a"}
	for line, want := range map[string]string{"": "--cpus 8", "--ntasks-per-node=1": "--cpus 2", "-n1 --cpus-per-gpu=3": "--cpus 6"} {
		given, _, _ := SrunOptions().Parse(strings.Fields(line))
		own, _ := Merge(given)
		options, _ := Merge(FromJob(job.Get, own), given)
		if w, err := options.Step("prog", caller, Capacity{CPUs: 8, HeldGPUs: 2}); err != nil || !w.Files.Append || explain.Request(w.Spec.Limits) != want {
			t.Errorf("%q: want %s and appending, have %+v, %v", line, want, w, err)
		}
	}
}

func TestAStepTakesItsJobsCPUsUnlessItNamesItsOwn(t *testing.T) {
	for line, want := range map[string]string{
		"-n2": "--cpus 8", "-n2 --exact": "--cpus 2", "--exclusive": "--cpus 1", "-c3 --mem=0": "--cpus 3 --mem 1G", "--overlap": "", "-n9 -O": "--cpus 8",
		"-n9": "the step needs 9 CPUs", "--mpi=pmix": "--mpi=pmix is not supported", "-n2 -K": "--kill-on-bad-exit is not supported", "-o 0": "task 0 alone",
	} {
		options, _ := parse(t, SrunOptions(), line)
		w, err := options.Step("prog", caller, Capacity{CPUs: 8, MemoryBytes: 1 << 30})
		if (err == nil && explain.Request(w.Spec.Limits) != want) || (err != nil && (want == "" || !strings.Contains(err.Error(), want))) {
			t.Errorf("%s: want %q, have %q, %v", line, want, explain.Request(w.Spec.Limits), err)
		}
	}
}
