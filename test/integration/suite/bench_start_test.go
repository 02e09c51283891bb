//go:build guest

package suite

import (
	"os"
	"testing"
	"time"
)

const (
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

func BenchmarkStart(b *testing.B) {
	withService(b)
	job := newJob(b)
	mustSh(b, `until [ "$(sinfo -ho %t)" = idle ]; do sleep 0.3; done; salloc --quiet --no-shell
		mkdir -p root/dev && ln -s usr/lib usr/lib64 root`)
	b.Cleanup(func() { mustSh(b, "scancel --me") })
	must(b, os.WriteFile("bare.json", []byte(bareContainer), 0o644))
	mustSh(b, usualContainer)
	step := whole(b, "stepmgr run --job "+job+" --mem 64M -- true")
	srun := whole(b, "srun --jobid "+mustSh(b, "squeue -ho %A")+" --mem 64M true")
	newJob, scope, service := whole(b, "stepmgr run --mem 64M -- true"), whole(b, scopeRun), whole(b, serviceRun)

	took := interleave(b, 21, step, scope, srun)
	ratioRow("a step, against systemd-run --scope", took[0], took[1], 1)
	ratioRow("a step, against srun", took[0], took[2], 0.33)
	took = interleave(b, 21, newJob, service, whole(b, "crun --systemd-cgroup run usual"), whole(b, "crun --systemd-cgroup run --config bare.json bare"))
	ratioRow("a job, against systemd-run --wait", took[0], took[1], 0.6)
	ratioRow("a job, against crun with its default configuration", took[0], took[2], 1)
	ratioRow("a job, against crun with a mount namespace alone", took[0], took[3], 1)

	// With no pause, each start also pays for the last one's cleanup.
	inARow := func(run contender) contender {
		return func() (total time.Duration) {
			for range 10 {
				total += run()
			}
			return total
		}
	}
	took = interleave(b, 3, inARow(step), inARow(scope), inARow(newJob), inARow(service))
	ratioRow("10 steps without a pause, against systemd-run --scope", took[0], took[1], 0)
	ratioRow("10 jobs without a pause, against systemd-run --wait", took[2], took[3], 0)
}

func BenchmarkContainment(b *testing.B) {
	withContainment(b)
	flags := []string{"--delegate", "--private-tmp", "--contain"}
	contenders := []contender{whole(b, "stepmgr run --mem 64M -- true")}
	for _, flag := range flags {
		contenders = append(contenders, whole(b, "stepmgr run "+flag+" --mem 64M -- true"))
	}
	took := interleave(b, 21, contenders...)
	for i, flag := range flags {
		ratioRow("a job of root's with "+flag+", against one without", took[i+1], took[0], 0)
	}
}
