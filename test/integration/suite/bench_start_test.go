//go:build guest

package suite

import (
	"os"
	"testing"

	"github.com/stepmgr/stepmgr/test/bench"
)

const (
	jobRun     = "stepmgr run --mem 64M -- true"
	scopeRun   = "systemd-run --quiet --scope -p MemoryMax=64M true"
	serviceRun = "systemd-run --quiet --wait -p MemoryMax=64M true"
	// bareContainer asks crun for no more than it takes to run under a limit.
	bareContainer = `{"ociVersion": "1.0.0", "root": {"path": "root"},
		"process": {"args": ["true"], "cwd": "/", "env": ["PATH=/usr/bin"], "user": {"uid": 0, "gid": 0}},
		"mounts": [{"destination": "/usr", "source": "/usr", "options": ["bind"]}, {"destination": "/proc", "type": "proc", "source": "proc"}],
		"linux": {"namespaces": [{"type": "mount"}], "resources": {"memory": {"limit": 67108864}}}}`
	// usualContainer gives crun's own default the same root, command and limit.
	usualContainer = `crun spec && sed -i -e 's/"terminal": true/"terminal": false/; s/"sh"/"true"/; s/"rootfs"/"root"/' \
		-e 's|"mounts": \[|&{"destination": "/usr", "source": "/usr", "options": ["bind"]},|' \
		-e 's/"resources": {/&"memory": {"limit": 67108864},/' config.json && grep -q 67108864 config.json`
)

func stepRun(job string) string { return "stepmgr run --job " + job + " --mem 64M -- true" }

func awaitIdleSlurm(b *testing.B) {
	bench.Await(b, "Slurm's node to be idle", func() bool { return mustSh(b, "sinfo -ho %t") == "idle" })
}

func BenchmarkStart(b *testing.B) {
	withService(b)
	job := newJob(b)
	awaitIdleSlurm(b)
	mustSh(b, "salloc --quiet --no-shell && mkdir -p root/dev && ln -s usr/lib usr/lib64 root")
	b.Cleanup(func() { mustSh(b, "scancel --me") })
	must(b, os.WriteFile("bare.json", []byte(bareContainer), 0o644))
	mustSh(b, usualContainer)
	step := bench.Whole(b, stepRun(job))
	srun := bench.Whole(b, "srun --jobid "+mustSh(b, "squeue -ho %A")+" --mem 64M true")
	newJob, scope, service := bench.Whole(b, jobRun), bench.Whole(b, scopeRun), bench.Whole(b, serviceRun)

	took := interleave(b, 21, step, scope, srun)
	bench.RatioRow("a step, against systemd-run --scope", took[0], took[1], 1)
	bench.RatioRow("a step, against srun", took[0], took[2], 0.33)
	took = interleave(b, 21, newJob, service, bench.Whole(b, "crun --systemd-cgroup run usual"), bench.Whole(b, "crun --systemd-cgroup run --config bare.json bare"))
	bench.RatioRow("a job, against systemd-run --wait", took[0], took[1], 0.6)
	bench.RatioRow("a job, against crun with its default configuration", took[0], took[2], 1)
	bench.RatioRow("a job, against crun with a mount namespace alone", took[0], took[3], 1)

	took = interleaveLong(b, 3, bench.InARow(10, step), bench.InARow(10, scope), bench.InARow(10, newJob), bench.InARow(10, service))
	bench.RatioRow("10 steps without a pause, against systemd-run --scope", took[0], took[1], 0)
	bench.RatioRow("10 jobs without a pause, against systemd-run --wait", took[2], took[3], 0)
}

func BenchmarkCounts(b *testing.B) {
	withService(b)
	counter := bench.Counter{Manager: managerPID(b), Dir: b.TempDir(), Settle: func() { settle(b) }}
	counter.Print(b, 3, stepRun(newJob(b)), jobRun)
}

func BenchmarkContainment(b *testing.B) {
	withContainment(b)
	flags := []string{"--delegate", "--private-tmp", "--contain"}
	contenders := []bench.Contender{bench.Whole(b, jobRun)}
	for _, flag := range flags {
		contenders = append(contenders, bench.Whole(b, "stepmgr run "+flag+" --mem 64M -- true"))
	}
	took := interleave(b, 21, contenders...)
	for i, flag := range flags {
		bench.RatioRow("a job of root's with "+flag+", against one without", took[i+1], took[0], 0)
	}
}
