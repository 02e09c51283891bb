//go:build integration && clients

package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/test/integration/vm"
	"github.com/stepmgr/stepmgr/test/integration/vm/payload"
)

const (
	// installPackage lets alice use the service. bob's jobs go to a manager of his own.
	installPackage = "rm " + payload.Program + "; dpkg -i " + payload.Package + "; usermod -aG stepmgr alice"
	compatDir      = payload.Dir + "/compat"
	// condaPackages comes before Debian's own on Python's path.
	condaPackages = "/usr/local/lib/python3.13/dist-packages"
	withCommands  = "export PATH=/usr/lib/stepmgr/slurm-commands:$PATH\n"
	// clientTimeout allows for clients that ask for a job's state only once a minute.
	clientTimeout = 12 * time.Minute
)

// runAs runs a bash script in a new directory, in a login of a user's over ssh.
func runAs(t *testing.T, m *vm.Machine, user, script string) (string, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), clientTimeout)
	defer cancel()
	return m.Run(ctx, "ssh -n "+user+"@localhost "+vm.Quote("cd $(mktemp -d -p ~); exec 2>&1\n"+script))
}

func mustRunAs(t *testing.T, m *vm.Machine, user, script string) string {
	t.Helper()
	out, err := runAs(t, m, user, "set -e\n"+script)
	if t.Log("\n" + out); err != nil {
		t.Fatalf("the script has failed as %s", user)
	}
	return out
}

func mustMatch(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("the output does not match %q", pattern)
		}
	}
}

// guideScript turns a guide into a script. A block that begins with "# NAME" is a file.
func guideScript(t *testing.T, name string) (script string) {
	t.Helper()
	page, err := os.ReadFile("../../docs/guides/" + name + ".md")
	if err != nil {
		t.Fatal(err)
	}
	for _, block := range regexp.MustCompile("(?s)```\\w+\n((?:# (\\S+)\n)?.*?)```").FindAllStringSubmatch(string(page), -1) {
		if text, file := block[1], block[2]; file == "" {
			script += text
		} else {
			script += fmt.Sprintf("printf %%s %s >%s\n", vm.Quote(text), file)
		}
	}
	return script
}

// startClients returns a guest with stepmgr and the clients, and without Slurm.
func startClients(t *testing.T, fromConda ...string) *vm.Machine {
	m := startGuest(t, vm.Clients)
	mustRun(t, m, installPackage)
	if len(fromConda) == 0 {
		return m
	}
	// These are pure Python, and Debian has all that they import.
	dir := t.TempDir() + "/packages"
	install := exec.CommandContext(t.Context(), "micromamba", append([]string{"create", "--quiet", "--yes", "--no-deps", "--channel", "conda-forge", "--prefix", dir}, fromConda...)...)
	if out, err := install.CombinedOutput(); err != nil {
		t.Fatalf("%v; this test needs micromamba, to install %v\n%s", err, fromConda, out)
	}
	if err := m.Copy(t.Context(), dir, condaPackages); err != nil {
		t.Fatal(err)
	}
	return m
}

// untilIdle ends a script by waiting until no job is left, and then lists them all.
const untilIdle = `
timeout 90 sh -c 'while squeue -h | grep -q .; do sleep 0.5; done'
sacct -n -P -o jobid,jobname,state,reqmem,restarts
`

func TestClientSnakemake(t *testing.T) {
	t.Parallel()
	out := mustRunAs(t, startClients(t), "alice", guideScript(t, "snakemake")+"cat result.txt .snakemake/slurm_logs/*/*")
	mustMatch(t, out, `SLURM status is: 'OUT_OF_MEMORY'`, `(?m)^done$`,
		`(?m)^1 +OUT_OF_MEMORY +300M .*out of memory: .*memory limit of 300M`, `(?m)^2 +COMPLETED +600M `,
		`srun: error: step 1\.0: out of memory: .*memory limit of 300M`)
}

func TestClientSubmitit(t *testing.T) {
	t.Parallel()
	m := startClients(t, "submitit=1.5.4")
	for _, user := range []string{"alice", "bob"} {
		t.Run(user, func(t *testing.T) {
			mustMatch(t, mustRunAs(t, m, user, guideScript(t, "submitit")+untilIdle), `(?m)^\[4, 9, 16\]$`,
				`\(state: OUT_OF_MEMORY\)`, `out of memory: .*memory limit of 200M`,
				`(?m)^35 epochs in [2-4] runs$`, `(?m)^\d+\|submitit\|COMPLETED\|200M\|[1-3]$`, `(?m)^\d+_2\|submitit\|COMPLETED\|`)
		})
	}
}

func TestClientParsl(t *testing.T) {
	t.Parallel()
	// The worker of Debian's Parsl begins to watch its first connection only after it has made it, and so can miss it.
	m := startClients(t, "parsl=2026.4.20")
	mustRun(t, m, "cd "+condaPackages+"/bin; sed -i '1s,.*,#!/usr/bin/python3,' *.py; install *.py /usr/local/bin")
	out := mustRunAs(t, m, "alice", guideScript(t, "parsl")+untilIdle)
	mustMatch(t, out, `(?m)^sum: 30$`, `(?m)^1\|parsl\..*\|CANCELLED\|1G\|`, `(?m)^1\.0\|bash\|`)

	t.Run("with its default of the whole node", func(t *testing.T) {
		script := strings.ReplaceAll(guideScript(t, "parsl"), "cores_per_node=1, mem_per_node=1, exclusive=False, ", "")
		mustMatch(t, mustRunAs(t, m, "bob", script+untilIdle+"sacct -X -n -P -o ncpus"), `(?m)^sum: 30$`, `(?m)^2$`)
	})
}

func TestClientDask(t *testing.T) {
	t.Parallel()
	out := mustRunAs(t, startClients(t, "dask-jobqueue=0.9.0"), "bob", guideScript(t, "dask")+untilIdle+"ls logs")
	mustMatch(t, out, `(?m)^sum: 30$`, `(?m)^1000000002\|dask-worker\|(CANCELLED|COMPLETED)\|500M\|`, `(?m)^dask-worker-1000000001\.err$`)
}

// TestClientCommandLines stands in for the clients that neither Debian nor conda-forge has.
func TestClientCommandLines(t *testing.T) {
	t.Parallel()
	m := startClients(t)
	if err := m.Copy(t.Context(), "compat", compatDir); err != nil {
		t.Fatal(err)
	}
	for _, script := range []string{"nextflow", "other-clients"} {
		for _, user := range []string{"alice", "bob"} {
			t.Run(script+"/"+user, func(t *testing.T) {
				mustMatch(t, mustRunAs(t, m, user, withCommands+"bash "+compatDir+"/"+script+".sh"), `(?m)^all checks have passed$`)
			})
		}
	}
}
