package metrics

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const alerts = "../../../packaging/prometheus/alerts.yml"

// unpackPromtool takes promtool out of Debian's package, as installing that would
// start a server. From trixie on it has a package of its own.
const unpackPromtool = `apt-get download promtool || apt-get download prometheus &&
	dpkg-deb --fsys-tarfile ./*.deb | tar -x --strip-components=3 ./usr/bin/promtool`

// findPromtool prefers an installed one, and otherwise keeps one in the cache.
func findPromtool(t *testing.T) string {
	t.Helper()
	if installed, err := exec.LookPath("promtool"); err == nil {
		return installed
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	tools := filepath.Join(cache, "stepmgr/tools")
	cached := filepath.Join(tools, "promtool")
	if _, err := os.Stat(cached); err == nil {
		return cached
	}
	if err := os.MkdirAll(tools, 0o755); err != nil {
		t.Fatal(err)
	}
	unpack := exec.Command("sh", "-c", unpackPromtool)
	if unpack.Dir, err = os.MkdirTemp(tools, "unpack"); err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(unpack.Dir)
	if out, err := unpack.CombinedOutput(); err != nil {
		t.Fatalf("apt cannot supply promtool; put it on PATH: %v\n%s", err, out)
	}
	if err := os.Rename(filepath.Join(unpack.Dir, "promtool"), cached); err != nil {
		t.Fatal(err)
	}
	return cached
}

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	command := exec.Command(findPromtool(t), args...)
	command.Stdin = strings.NewReader(input)
	if out, err := command.CombinedOutput(); err != nil {
		t.Fatalf("promtool %s: %v\n%s", strings.Join(args, " "), err, out)
	}
}

func TestPromtoolAcceptsMetrics(t *testing.T) {
	promtool(t, mustGet(t, serve(t, measured()).endpoint.listener.Addr().String()), "check", "metrics")
}

func TestPromtoolAcceptsAlerts(t *testing.T) { promtool(t, "", "check", "rules", alerts) }

func TestAlertsNameRealMetrics(t *testing.T) {
	rules, err := os.ReadFile(alerts)
	if err != nil {
		t.Fatal(err)
	}
	text := mustGet(t, serve(t, measured()).endpoint.listener.Addr().String())
	for _, name := range regexp.MustCompile(`stepmgr_\w+`).FindAllString(string(rules), -1) {
		if !strings.Contains(text, "# TYPE "+name+" ") {
			t.Errorf("an alert uses %s, which is not served", name)
		}
	}
}
