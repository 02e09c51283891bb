//go:build guest

package suite

import (
	"os"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

// followGuide runs commands of a guide in a new directory, over ssh as alice, and returns what they print.
func followGuide(t *testing.T, setUp string, blocks ...string) string {
	t.Helper()
	script := "cd $(mktemp -d)\ntrap 'rm -r $PWD' EXIT\n" + setUp + "\n" + strings.Join(blocks, "")
	must(t, os.WriteFile("guide.sh", []byte(script), 0o644))
	return mustSh(t, "ssh alice@localhost 'cat >guide.sh && sh -e guide.sh 2>&1 </dev/null; status=$?; rm guide.sh; exit $status' <guide.sh")
}

func TestGuideToAGPUMachine(t *testing.T) {
	withQueue(t)
	withNVIDIACards(t, "")
	t.Cleanup(func() {
		sh(t, "rm /etc/stepmgr/stepmgr.d/site.yaml; gpasswd -d alice stepmgr; gpasswd -d bob stepmgr; systemctl reload stepmgr")
	})
	blocks := allFenced(t, "guides/gpu-machine.md", "sh")
	equal(t, "blocks of commands", len(blocks), 5)
	contains(t, mustSh(t, "set -e\n"+blocks[0]), "/dev/nvidia2")

	printed := followGuide(t, `
cat >train <<'EOF'
#!/bin/sh
echo "seed $2 on card $CUDA_VISIBLE_DEVICES, attempt $STEPMGR_ATTEMPT"
[ $2 != 1 ] || dd if=/dev/zero of=/dev/null bs=120M count=1
EOF
printf '#!/bin/sh\necho done\n' >report
chmod +x train report`, blocks[1], blocks[2])
	contains(t, printed, "seed 1 on card 0, attempt 2", "1 out-of-memory, 4 completed", "Suggested: --mem")

	mustSh(t, "set -e\n"+blocks[3])
	equal(t, "the reason for the pause", queueState(t).Paused.Reason, "driver update until 14:00")
	mustSh(t, "set -e\n"+blocks[4])
}

func TestGuideToMakeAndParallel(t *testing.T) {
	requires(t, "make-and-parallel")
	withQueue(t)
	mustSh(t, "usermod -aG stepmgr alice")
	t.Cleanup(func() { mustSh(t, "gpasswd -d alice stepmgr") })
	const page = "guides/make-and-parallel.md"
	setUp := "printf '3\\n1\\n' >a.txt; echo 4 >b.txt; echo 2 >c.txt\ncat >Makefile <<'EOF'\n" + fenced(t, page, "make") + "EOF"
	printed := followGuide(t, setUp, append(allFenced(t, page, "sh"), "echo sorted: $(cat all.sorted), packed: *.gz")...)
	contains(t, printed, "3 runs: 3 completed", "sorted: 1 2 3 4, packed: a.txt.gz b.txt.gz c.txt.gz")
	var limits []uint64
	must(t, system.History(t.Context(), api.Filter{Last: 11}, func(r api.Record) error {
		if r.Step != api.MainStep {
			limits = append(limits, *r.Limits.MemoryBytes>>20)
		}
		return nil
	}))
	equal(t, "the limits of the build's steps", limits, []uint64{200, 50, 50, 50})
}
