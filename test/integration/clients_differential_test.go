//go:build integration && clients

package integration

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/diff"
	"github.com/rogpeppe/go-internal/txtar"

	"github.com/stepmgr/stepmgr/test/integration/vm"
)

// bothSchedulers gives stepmgr the same GPUs as Slurm, and ids of the same width.
const bothSchedulers = `set -e
mknod -m 666 /dev/nvidia0 c 4 20
mknod -m 666 /dev/nvidia1 c 4 21
` + compatDir + `/set-up-slurm
mkdir -p /etc/stepmgr/stepmgr.d /var/lib/stepmgr
echo 'gres: [{name: gpu, files: "/dev/nvidia[0-1]"}]' >/etc/stepmgr/stepmgr.d/gpus.yaml
echo '{"version":1,"next":70001}' >/var/lib/stepmgr/job-number
` + installPackage

// TestClientsSeeWhatSlurmShows runs each case of compat/cases.txtar on Debian's Slurm and on stepmgr.
func TestClientsSeeWhatSlurmShows(t *testing.T) {
	t.Parallel()
	cases, err := txtar.ParseFile("compat/cases.txtar")
	if err != nil {
		t.Fatal(err)
	}
	manual, err := os.ReadFile("../../docs/slurm-commands.md")
	if err != nil {
		t.Fatal(err)
	}
	m := startGuest(t, vm.SlurmReference)
	if err := m.Copy(t.Context(), "compat", compatDir); err != nil {
		t.Fatal(err)
	}
	mustRun(t, m, bothSchedulers)
	for _, c := range cases.Files {
		t.Run(c.Name, func(t *testing.T) {
			script := string(c.Data)
			slurm, stepmgr := runCase(t, m, "", script), runCase(t, m, withCommands, script)
			known := regexp.MustCompile(`^# differs: (.+)\n# slurm: (.+)\n# stepmgr: (.+)\n`).FindStringSubmatch(script)
			if known == nil {
				if slurm != stepmgr || slurm == "" {
					t.Errorf("they differ, or print nothing:\n%s", diff.Diff("slurm", []byte(slurm), "stepmgr", []byte(stepmgr)))
				}
				return
			}
			t.Logf("slurm:\n%s\nstepmgr:\n%s", slurm, stepmgr)
			mustMatch(t, slurm, known[2])
			mustMatch(t, stepmgr, known[3])
			if !strings.Contains(string(manual), known[1]) {
				t.Errorf("the manual's table does not say %q", known[1])
			}
		})
	}
}

// runCase returns what a case prints, with the ids numbered in the order in which they appear.
func runCase(t *testing.T, m *vm.Machine, path, script string) string {
	t.Helper()
	// Both run in one directory, so that paths are equal. The pipe keeps the order of output and errors.
	out, err := runAs(t, m, "alice", path+"rm -rf ~/case; mkdir ~/case; cd ~/case; set -o pipefail\n"+
		"timeout 200 bash -c "+vm.Quote(". "+compatDir+"/helpers.sh\n"+script+"\ntrue")+" 2>&1 | cat; status=$?; scancel -u alice; exit $status")
	if err != nil {
		t.Fatalf("the case has not come to its end with %q:\n%s", path, out)
	}
	names := map[string]string{}
	return regexp.MustCompile(`\d+`).ReplaceAllStringFunc(out, func(number string) string {
		id := strings.TrimLeft(number, "0")
		if len(id) != len("70001") || id[0] != '7' {
			return number
		} else if names[id] == "" {
			names[id] = fmt.Sprintf("J%04d", len(names))
		}
		return strings.TrimSuffix(number, id) + names[id]
	})
}
