//go:build integration

package integration

import (
	"flag"
	"testing"

	"github.com/stepmgr/stepmgr/test/integration/vm"
)

var measures = flag.String("measures", ".", "the `pattern` of the suite's benchmarks that BenchmarkInGuest runs")

// BenchmarkInGuest runs the suite's benchmarks beside Debian's systemd-run, crun and Slurm.
func BenchmarkInGuest(b *testing.B) {
	m := startGuest(b, vm.SlurmNode)
	mustRun(b, m, startSlurm)
	runAtLength(b, m, "-test.run='^$' -test.benchtime=1x -test.bench="+vm.Quote(*measures))
}
