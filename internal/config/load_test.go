package config

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

// inDirectory writes the files, and makes their directory the working one.
func inDirectory(t *testing.T, files map[string]string) {
	t.Chdir(t.TempDir())
	for path, text := range files {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		} else if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func mustLoad(t *testing.T) Config {
	t.Helper()
	c, err := Load("stepmgr.yaml", false)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// wantSettings also checks that the merged text gives the same settings, as the
// last good copy must.
func wantSettings(t *testing.T, got Config, text string) {
	t.Helper()
	merged := string(got.Source)
	got.Source, got.Sources, got.Origins, got.Warnings = nil, nil, nil, nil
	wantConfig(t, text, got)
	wantConfig(t, merged, got)
}

func TestLaterSourcesWinKeyByKey(t *testing.T) {
	inDirectory(t, map[string]string{
		"stepmgr.yaml":              "group: main\ndefaults: {grace: 1s, pids: 010, time: 1h}\nhooks: {stuck: [/a, b, c]}\nmetrics.listen: 9464",
		"stepmgr.d/10-site.yaml":    "defaults.grace: 2s\ngroup: site\nusers: [{name: 'null', defaults: , ceilings: {time: 2h}}]",
		"stepmgr.d/20-node.yaml":    "\ufeffDefaults:\r\n  grace: 3s\r\nhooks:\r\n  stuck: [/d]\r\n",
		"stepmgr.d/30-empty.yaml":   "defaults:\n# grace: 4s\nhooks: {}",
		"stepmgr.d/.#20-node.yaml":  "not: read",
		"stepmgr.d/40.yaml.rpmsave": "not: read",
	})
	const lists = "\nhooks.stuck: [/d]\nusers: [{name: 'null', defaults: , ceilings: {time: 2h}}]"
	const fromFiles = "group: site\ndefaults: {grace: 3s, pids: 10, time: 1h}\nmetrics.listen: 9464" + lists
	wantSettings(t, mustLoad(t), fromFiles)

	t.Setenv("STEPMGRD_DEFAULTS_GRACE", "5s")
	t.Setenv("STEPMGRD_GROUP", "a #b")
	t.Setenv("STEPMGRD_METRICS_LISTEN", "")
	t.Setenv("STEPMGRD_HOOKS_RECOVERED", "[/e, 'f g']")
	t.Setenv("STEPMGR_JOB_ID", "7")
	got := mustLoad(t)
	wantSettings(t, got, "group: 'a #b'\ndefaults: {grace: 5s, pids: 10, time: 1h}\nhooks.recovered: [/e, f g]"+lists)
	if got.Origins["hooks.stuck"] != "stepmgr.d/20-node.yaml" || got.Origins["group"] != "STEPMGRD_GROUP" || len(got.Warnings) > 0 {
		t.Errorf("have the origins %v, and the warnings %v", got.Origins, got.Warnings)
	}
	got, err := LoadFiles("stepmgr.yaml", false)
	if err != nil {
		t.Fatal(err)
	}
	wantSettings(t, got, fromFiles)
}

func TestDropInsNeedNoMainFile(t *testing.T) {
	inDirectory(t, map[string]string{"stepmgr.d/a.yaml": "defaults.grace: 2s"})
	if got := mustLoad(t).Grace; got != 2*time.Second {
		t.Errorf("have a grace of %v", got)
	}
	if got, err := Load("", false); err != nil || !reflect.DeepEqual(got, Default()) {
		t.Errorf("without a path, the working directory was read: %+v, %v", got, err)
	}
}

func TestOnlyTheMergedSettingsMustAgree(t *testing.T) {
	inDirectory(t, map[string]string{"stepmgr.yaml": "{defaults.mem: 2G, per_user.mem: 1G}", "stepmgr.d/a.yaml": "per_user.mem: 4G"})
	wantSettings(t, mustLoad(t), "{defaults.mem: 2G, per_user.mem: 4G}")
}

func TestAnErrorNamesItsSource(t *testing.T) {
	for _, c := range []struct{ source, text, want string }{
		{"stepmgr.d/a.yaml", "colour: red", `stepmgr.d/a.yaml: unknown key "colour"`},
		{"stepmgr.d/a.yaml", "group = a", "stepmgr.d/a.yaml: not a YAML mapping"},
		{"stepmgr.d/a.yaml", "defaults.grace: 10", "stepmgr.d/a.yaml: defaults.grace: "},
		{"stepmgr.d/a.yaml", "defaults.grace:", "stepmgr.d/a.yaml: defaults.grace has no value"},
		{"stepmgr.d/a.yaml", "gres: [{name: gpu, files: /etc/passwd}]", "stepmgr.d/a.yaml: "},
		{"stepmgr.d/a.yaml", "per_user.mem: 1G", "stepmgr.yaml, stepmgr.d/a.yaml, stepmgr.d/z.yaml: defaults.mem is above"},
		{"stepmgr.d/a.yaml/inside", "", "read the configuration: read stepmgr.d/a.yaml: is a directory"},
		{"STEPMGRD_DEFAULTS_GRAZE", "1s", "STEPMGRD_DEFAULTS_GRAZE: this variable names no key"},
		{"STEPMGRD_defaults_grace", "1s", "STEPMGRD_defaults_grace: this variable names no key"},
		{"STEPMGRD_DEFAULTS_GRACE", "", "STEPMGRD_DEFAULTS_GRACE: defaults.grace: "},
		{"STEPMGRD_HOOKS_STUCK", "/bin/true", "STEPMGRD_HOOKS_STUCK: this takes a YAML list"},
		{"STEPMGRD_USERS", "[]\ngroup: other", "STEPMGRD_USERS: this takes a YAML list"},
	} {
		t.Run(c.want, func(t *testing.T) {
			files := map[string]string{"stepmgr.yaml": "defaults.mem: 2G", "stepmgr.d/z.yaml": "defaults.grace: 1s"}
			if strings.HasPrefix(c.source, EnvironmentPrefix) {
				t.Setenv(c.source, c.text)
			} else {
				files[c.source] = c.text
			}
			inDirectory(t, files)
			if _, err := Load("stepmgr.yaml", true); err == nil || !strings.HasPrefix(err.Error(), c.want) {
				t.Errorf("have %v", err)
			}
		})
	}
}

func TestWhatIsLeftOutIsWarnedOf(t *testing.T) {
	inDirectory(t, map[string]string{"stepmgr.yaml": "users: [{name: alice}]", "stepmgr.d/a.yaml": "users: [{name: bob}]", "stepmgr.d/b.yml": "group: b"})
	got := mustLoad(t)
	wantSettings(t, got, "users: [{name: bob}]")
	if len(got.Warnings) != 2 || !strings.Contains(got.Warnings[0], "replaces the whole list of users in stepmgr.yaml") || !strings.Contains(got.Warnings[1], "b.yml is not read") {
		t.Errorf("have %q", got.Warnings)
	}
}

func TestEveryKeyHasAVariableOfItsOwn(t *testing.T) {
	keyOf := map[string]string{}
	for key, set := range new(Config).settings() {
		if other, taken := keyOf[variableFor(key)]; taken {
			t.Errorf("%s and %s share a variable", key, other)
		}
		keyOf[variableFor(key)] = key
		if takesList := set([]any{}) == nil; takesList != slices.Contains(listKeys, key) {
			t.Errorf("listKeys is wrong about %s", key)
		}
	}
}
