//go:build guest

package suite

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

// fenced returns the first block of a language in a page of the manual.
func fenced(t *testing.T, page, language string) string {
	t.Helper()
	return allFenced(t, page, language)[0]
}

func allFenced(t *testing.T, page, language string) (texts []string) {
	t.Helper()
	text, err := os.ReadFile("/opt/stepmgr-test/docs/" + page)
	must(t, err)
	blocks := regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(text), -1)
	if len(blocks) == 0 {
		t.Fatalf("there is no %s block in %s", language, page)
	}
	for _, block := range blocks {
		texts = append(texts, block[1])
	}
	return texts
}

func TestServiceWalkThrough(t *testing.T) {
	withService(t)
	must(t, os.WriteFile("walk.sh", []byte(fenced(t, "dbus.md", "sh")), 0o644))
	printed := mustSh(t, fmt.Sprintf("timeout %.0f sh -e walk.sh", patience.Seconds()))

	promised := regexp.QuoteMeta(strings.TrimSpace(fenced(t, "dbus.md", "text")))
	if !regexp.MustCompile("^" + strings.ReplaceAll(promised, "…", ".*") + "$").MatchString(printed) {
		t.Fatalf("the manual shows other output than:\n%s", printed)
	}
	reply := decode[struct{ Data []string }](t, regexp.MustCompile(`(?m)^\{.*`).FindString(printed))
	record := decode[api.Record](t, reply.Data[0])
	equal(t, "state", record.State, api.Cancelled)
	equal(t, "command", record.Command, []string{"sleep", "300"})
	equal(t, "memory limit", record.Limits.MemoryBytes, new(uint64(256<<20)))
}

func TestServicePackageContents(t *testing.T) {
	withService(t)
	for _, path := range []string{
		configFile,
		"/usr/lib/sysusers.d/stepmgr.conf",
		"/usr/share/dbus-1/system.d/org.stepmgr1.conf",
		"/usr/share/dbus-1/system-services/org.stepmgr1.service",
		"/usr/share/bash-completion/completions/stepmgr",
		"/usr/share/zsh/vendor-completions/_stepmgr",
		"/usr/share/fish/vendor_completions.d/stepmgr.fish",
		"/usr/share/doc/stepmgr/copyright",
		"/usr/share/doc/stepmgr/guides/gpu-machine.md",
		"/usr/share/stepmgr/slurm/health-check",
		"/usr/share/stepmgr/slurm/unkillable-step",
		"/usr/share/man/man1/stepmgr.1.gz",
		"/usr/share/man/man1/stepmgr-job-create.1.gz",
		"/usr/share/man/man5/stepmgr.yaml.5.gz",
	} {
		if !exists(path) {
			t.Error("the package lacks", path)
		}
	}
	equal(t, "--version", ok(t, "--version"), "stepmgr "+mustSh(t, "dpkg-query -Wf '${Version}' stepmgr"))
	for _, c := range []struct{ script, want string }{
		{"getent group stepmgr | cut -d: -f1", "stepmgr"},
		{"cat /var/lib/dpkg/info/stepmgr.conffiles | sort", "/etc/pam.d/stepmgr\n/etc/pam.d/stepmgr-stay\n" + configFile},
		{"stat -c %a /var/lib/stepmgr /run/stepmgr/stepmgr.sock", "700\n666"},
		{"systemctl is-enabled stepmgr.socket stepmgr.service", "enabled\nenabled"},
		{`zcat /usr/share/man/man1/stepmgr-run.1.gz | grep -cF '\fB\-\-mem\fR \fISIZE'`, "1"},
		{". /usr/share/bash-completion/completions/stepmgr && complete -p stepmgr | grep -o __start_stepmgr", "__start_stepmgr"},
		// It only warns of a setting that it does not know, and of other packages' units too.
		{"systemd-analyze verify --man=no stepmgr.{service,socket,slice} >verified 2>&1 && ! grep stepmgr verified || cat verified", ""},
	} {
		equal(t, c.script, mustSh(t, c.script), c.want)
	}
}

func TestSlowServicePackageRemovalSparesJobs(t *testing.T) {
	withService(t)
	id := ok(t, "run", "--detach", "--", "sleep", "600")
	task := status(t, id).Pids[0]

	mustSh(t, "dpkg --remove stepmgr")
	equal(t, "the service", sh(t, "systemctl is-active stepmgr.service").out(), "inactive")
	equal(t, "still enabled", exists("/etc/systemd/system/sockets.target.wants/stepmgr.socket"), false)
	equal(t, "configuration kept", exists(configFile), true)
	equal(t, "task alive", alive(task), true)

	mustSh(t, "dpkg -i "+debianPackage(t))
	equal(t, "the service", mustSh(t, "systemctl is-enabled stepmgr.service && systemctl is-active stepmgr.service"), "enabled\nactive")
	equal(t, "state", status(t, id).State, api.Running)
	ok(t, "cancel", id)
}
