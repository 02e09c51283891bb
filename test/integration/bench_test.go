//go:build integration

package integration

import (
	"flag"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/test/integration/vm"
	"github.com/stepmgr/stepmgr/test/integration/vm/payload"
)

var (
	measures        = flag.String("measures", ".", "the `pattern` of the suite's benchmarks that BenchmarkInGuest runs")
	measuredProgram = flag.String("program", "", "the `path` of a stepmgr that BenchmarkInGuest measures in place of this checkout's")
)

// BenchmarkInGuest runs the suite's benchmarks beside Debian's systemd-run, crun, Slurm and task-spooler.
func BenchmarkInGuest(b *testing.B) {
	programs := append([]string{"strace", "tsp"}, findPueue(b)...)
	m := startGuest(b, vm.SlurmNode)
	mustRun(b, m, startSlurm)
	for _, program := range programs {
		copyHostProgram(b, m, program)
	}
	mustRun(b, m, "ldconfig; dpkg --unpack "+payload.Package)
	if *measuredProgram != "" {
		mustCopy(b, m, *measuredProgram, "/usr/bin/stepmgr")
	}
	mustRun(b, m, "dpkg --configure stepmgr")
	runAtLength(b, m, "-test.run='^$' -test.benchtime=1x -test.bench="+vm.Quote(*measures))
}

// findPueue returns pueue's two programs, or none if it does not install. Debian has no package of it.
func findPueue(b *testing.B) []string {
	prefix := filepath.Join(b.TempDir(), "pueue")
	install := exec.CommandContext(b.Context(), "micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix", prefix, "pueue=4")
	if out, err := install.CombinedOutput(); err != nil {
		b.Logf("going on without pueue, which micromamba would install: %v\n%s", err, out)
		return nil
	}
	return []string{prefix + "/bin/pueue", prefix + "/bin/pueued"}
}

// copyHostProgram installs a program of the host's in the guest, with those of its libraries that the guest lacks.
func copyHostProgram(b *testing.B, m *vm.Machine, program string) {
	path, err := exec.LookPath(program)
	if err != nil {
		b.Fatalf("%v; \"make bench-guest\" installs it", err)
	}
	mustCopy(b, m, path, "/usr/bin/"+filepath.Base(path))
	libraries, err := exec.Command("ldd", path).Output()
	if err != nil {
		b.Fatalf("ldd %s: %v", path, err)
	}
	inGuest := mustRun(b, m, "ldconfig -p")
	for _, library := range regexp.MustCompile(`(\S+) => (/\S+)`).FindAllStringSubmatch(string(libraries), -1) {
		if name, file := library[1], library[2]; !strings.Contains(inGuest, "\t"+name+" ") {
			mustCopy(b, m, file, "/usr/local/lib/"+name)
		}
	}
}

func mustCopy(b *testing.B, m *vm.Machine, local, remote string) {
	if err := m.Copy(b.Context(), local, remote); err != nil {
		b.Fatal(err)
	}
}
