package doctor

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stepmgr/stepmgr/internal/node/hardware"
	"github.com/stepmgr/stepmgr/migrate/slurmconf"
)

const (
	t4First  = "NodeName=n1 Gres=gpu:t4:1,gpu:a100:1\n"
	gresConf = "Name=gpu Type=a100 File=/dev/null\nName=gpu Type=t4 File=/dev/zero\n"
	plugin   = "required /usr/local/lib/slurm/spank_stepmgr.so timeout=30\n"
)

// judgeSite judges a node whose pool has the order of gres.conf, after these changes to its files.
func judgeSite(t *testing.T, changes map[string]string) outcome {
	t.Helper()
	files := map[string]string{
		"etc/slurm.conf": t4First, "etc/gres.conf": gresConf,
		"etc/plugstack.conf": "include plugstack.conf\ninclude d/*.conf\n", "etc/d/stepmgr.conf": plugin,
		"stepmgr.yaml": "gres: [{name: gpu, files: [/dev/null, /dev/zero]}]\n",
	}
	maps.Copy(files, changes)
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		} else if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	site := slurmSite{slurmConfs: []string{"cache/slurm.conf", "etc/slurm.conf"}, host: "n1"}
	return site.judge("stepmgr.yaml", &hardware.GPUs{Root: fstest.MapFS{}})
}

func TestImportMendsAWrongOrder(t *testing.T) {
	o := judgeSite(t, nil)
	want := Finding{Code: SlurmGPUOrder, Severity: Error,
		Message: "Slurm's GPU 0 is /dev/zero, but gpu@0 of the pool in stepmgr.yaml is /dev/null, so a job gets the wrong card; " +
			"Slurm numbers the GPUs by the types in Gres at etc/slurm.conf:1, and then by the lines of etc/gres.conf",
		Fix: "stepmgr migrate import --node n1 etc/slurm.conf etc/gres.conf  # put its gres in stepmgr.yaml, then run: systemctl reload stepmgr",
	}
	if len(o.findings) != 1 || o.findings[0] != want {
		t.Fatalf("have %+v", o)
	}
	imported, err := slurmconf.Import([]string{"etc/slurm.conf", "etc/gres.conf"}, "n1")
	if err != nil {
		t.Fatal(err)
	}
	if o := judgeSite(t, map[string]string{"stepmgr.yaml": imported.YAML}); o.summary != "the pool and etc/slurm.conf agree on 2 GPUs" {
		t.Errorf("have %+v", o)
	}
}

func TestSlurmsFilesAreFound(t *testing.T) {
	for name, c := range map[string]struct {
		changes map[string]string
		// summary is empty if the wrong order must be reported.
		summary string
	}{
		"no plugin":           {map[string]string{"etc/d/stepmgr.conf": "#" + plugin + "optional other.so spank_stepmgr.so", "etc/d/.old.conf": plugin}, "does not load"},
		"another plugstack":   {map[string]string{"etc/slurm.conf": t4First + "PlugStackConfig=none.conf"}, "does not load"},
		"another node":        {map[string]string{"etc/slurm.conf": "NodeName=n2"}, "not checked"},
		"a missing include":   {map[string]string{"etc/slurm.conf": "Include gone\nNodeName=n1"}, "not checked"},
		"a bad gres.conf":     {map[string]string{"etc/gres.conf": "Colour=red"}, "not checked"},
		"a bad configuration": {map[string]string{"stepmgr.yaml": "colour: red"}, "not checked"},
		"configless":          {map[string]string{"etc/slurm.conf": "ClusterName=old", "cache/slurm.conf": t4First, "cache/gres.conf": gresConf, "cache/plugstack.conf": plugin}, ""},
		"one of two agrees":   {map[string]string{"etc/slurm.conf": "NodeName=n1 Gres=gpu:2", "cache/slurm.conf": t4First, "cache/gres.conf": gresConf, "cache/plugstack.conf": plugin}, "agree on"},
	} {
		t.Run(name, func(t *testing.T) {
			if o := judgeSite(t, c.changes); c.summary == "" {
				expectCodes(t, o.findings, SlurmGPUOrder)
			} else if expectCodes(t, o.findings); !strings.Contains(o.summary, c.summary) {
				t.Errorf("have %q", o.summary)
			}
		})
	}
}
