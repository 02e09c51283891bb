//go:build native

package native

import (
	"cmp"
	"flag"
	"testing"

	"github.com/stepmgr/stepmgr/test/bench"
)

var traces = flag.String("traces", "", "keep the traces of BenchmarkCounts in this `directory`")

// peerLine starts a program that starts the command and waits for it, as any supervisor must.
const peerLine = "timeout 9 true"

func BenchmarkStart(b *testing.B) {
	startManager(b)
	step, job, peer := bench.Whole(b, stepLine(b)), bench.Whole(b, jobLine()), bench.Whole(b, peerLine)
	took := interleave(b, 101, step, job, peer, bench.Whole(b, *program+" --version"))
	bench.RatioRow("native: a step, against `timeout 9 true`", took[0], took[2], 3.5)
	bench.RatioRow("native: a job, against `timeout 9 true`", took[1], took[2], 0)
	bench.RatioRow("native: `stepmgr --version`, against `timeout 9 true`", took[3], took[2], 0)

	took = interleave(b, 11, bench.InARow(20, step), bench.InARow(20, job), bench.InARow(20, peer))
	bench.RatioRow("native: 20 steps without a pause, against `timeout 9 true`", took[0], took[2], 0)
	bench.RatioRow("native: 20 jobs without a pause, against `timeout 9 true`", took[1], took[2], 0)
}

func BenchmarkCounts(b *testing.B) {
	counter := bench.Counter{Manager: startManager(b), Dir: cmp.Or(*traces, b.TempDir()), Settle: func() { settle(b) }}
	counter.Print(b, 5, stepLine(b), jobLine())
}
