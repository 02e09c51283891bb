package commands

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/migrate/slurmconf"
)

// runImport imports one file, named f, with this text.
func runImport(t *testing.T, text string, flags ...string) (stdout, stderr string, err error) {
	t.Helper()
	t.Chdir(t.TempDir())
	if err := os.WriteFile("f", []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	var out, report strings.Builder
	root := Root()
	root.SetOut(&out)
	root.SetErr(&report)
	root.SetArgs(append([]string{"migrate", "import", "f"}, flags...))
	err = root.Execute()
	return out.String(), report.String(), err
}

func TestImportedMemoryGivesSlurmsLimits(t *testing.T) {
	const mebibyte = 1 << 20
	for _, c := range []struct {
		settings                   string
		askedMebibytes, nodeMemory uint64
		memoryMax, swapMax         uint64
	}{
		{"", 1024, 8192, 1024 * mebibyte, 0},
		{"ConstrainSwapSpace=no", 1024, 8192, 1024 * mebibyte, api.UnlimitedSwap},
		{"AllowedSwapSpace=10", 184320, 192000, 184320 * mebibyte, 18432 * mebibyte},
		{"AllowedRAMSpace=150", 1024, 8192, 1536 * mebibyte, 0},
		{"AllowedRAMSpace=50\nAllowedSwapSpace=50", 1024, 8192, 512 * mebibyte, 512 * mebibyte},
		{"ConstrainRAMSpace=no\nAllowedSwapSpace=50", 1024, 8192, 1536 * mebibyte, 0},
		{"", 10, 8192, 30 * mebibyte, 0},
		{"MaxRAMPercent=90\nAllowedSwapSpace=25", 0, 8192, 7730941132, 2048 * mebibyte},
		{"AllowedSwapSpace=100\nMaxSwapPercent=10", 8192, 8192, 8192 * mebibyte, 858993459},
	} {
		yaml, _, err := runImport(t, "ConstrainRAMSpace=yes\nConstrainSwapSpace=yes\n"+c.settings)
		if err != nil {
			t.Fatal(err)
		}
		parsed, err := config.Parse([]byte(yaml))
		if err != nil {
			t.Fatalf("%v in\n%s", err, yaml)
		}
		rule := parsed.Memory
		rule.NodeMemory = c.nodeMemory * mebibyte
		got := rule.Apply(api.Limits{MemoryBytes: new(c.askedMebibytes * mebibyte)}, true)
		var swap uint64
		if got.SwapBytes != nil {
			swap = *got.SwapBytes
		}
		if *got.MemoryBytes != c.memoryMax || swap != c.swapMax {
			t.Errorf("%d MiB with %q: got %d and swap %d, want %d and %d", c.askedMebibytes, c.settings, *got.MemoryBytes, swap, c.memoryMax, c.swapMax)
		}
	}
}

func FuzzDaemonAcceptsWhatImportPrints(f *testing.F) {
	for _, seed := range []string{
		"# Nothing.",
		"ConstrainCores=yes",
		"ConstrainSwapSpace=yes\nMaxSwapPercent=0\nMinRAMSpace=0",
		"ConstrainRAMSpace=yes\nAllowedRAMSpace=0.001\nMaxRAMPercent=3e38\nMinRAMSpace=4294967295",
		"Name=gpu Type=a100 File=/dev/a[0-7]\nName=mps Count=801\nName=shard File=/dev/a0",
		"Name=gpu MultipleFiles=/dev/a,/dev/b\nName=gpu MultipleFiles=/dev/a,/dev/c\nName=gpu File=/dev/a",
		"AutoDetect=nvml\nName=gpu Type=a100 Flags=env_uuid,opencl_env\nName=shard Count=8\nName=gpu Flags=CountOnly,no_gpu_env",
		"ClusterName=c\nNodeName=DEFAULT Gres=gpu:a:2(S:0),shard:8,bw:fs:no_consume:4G\nNodeName=n1",
		"Name=shard Count=4 MultipleFiles=/dev/a,/dev/b",
		"Name=null Type=true Count=64P\nName=null Type=true Count=64P\nName=null File=\"/dev/a: {b}\"",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if letters := strings.ToLower(strings.NewReplacer(`\`, "", "\x00", "").Replace(text)); strings.Contains(letters, "include") || strings.Contains(letters, "alloweddevices") {
			t.Skip("it would read whichever file the fuzzer names")
		}
		yaml, report, err := runImport(t, text, "--node", "n1")
		if err != nil && yaml+report != "" {
			t.Fatalf("printed %q and %q despite %v", yaml, report, err)
		} else if _, err := config.Parse([]byte(yaml)); err != nil {
			t.Fatalf("%v in\n%s", err, yaml)
		}
	})
}

func TestImportReport(t *testing.T) {
	_, report, err := runImport(t, "NodeName=a1 Name=gpu File=/dev/null Cores=\x1b[2J\nNodeName=a1 Name=gpu File=/dev/zero\n", "--node", "a1")
	want := `Read f (gres.conf)

Without effect:
  f:1: Cores=\x1b[2J
      stepmgr does not choose CPUs by their nearness to a device; give --cpuset for that.

Carried over:
  f:1: NodeName=a1 Name=gpu File=/dev/null
  f:2: NodeName=a1 Name=gpu File=/dev/zero
      As an entry under gres.
`
	if err != nil || report != want {
		t.Errorf("got %v and\n%s\nwant\n%s", err, report, want)
	}
}

func TestImportReportWithSlurmConf(t *testing.T) {
	slurmConf := filepath.Join(t.TempDir(), "slurm.conf")
	if err := os.WriteFile(slurmConf, []byte("ClusterName=c\nNodeName=a1 Gres=gpu:t4:1,gpu:a100:1\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	yaml, report, err := runImport(t, "Name=gpu Type=a100 File=/dev/null\nName=gpu Type=t4 File=/dev/zero\n", slurmConf, "--node", "a1")
	if err != nil {
		t.Fatal(err)
	}
	if parsed, err := config.Parse([]byte(yaml)); err != nil || len(parsed.Gres) != 2 || parsed.Gres[0].Type != "t4" {
		t.Errorf("the t4 is not first in\n%s%v", yaml, err)
	}
	if !strings.Contains(report, slurmConf+":2: Gres=gpu:t4:1,gpu:a100:1\n") || strings.Contains(report, "ClusterName") || strings.Contains(report, "Warnings") {
		t.Errorf("the report should have Gres and nothing else of slurm.conf:\n%s", report)
	}
}

func TestImportAsJSONIsForThisHost(t *testing.T) {
	host, err := os.Hostname()
	if err != nil {
		t.Fatal(err)
	}
	short, _, _ := strings.Cut(host, ".")
	document, report, err := runImport(t, "NodeName="+short+" Name=licence Count=4", "--json")
	if err != nil {
		t.Fatal(err)
	}
	var got slurmconf.Result
	if err := json.Unmarshal([]byte(document), &got); err != nil || report != "" ||
		got.Node != short || !strings.Contains(got.YAML, "count: 4") || len(got.Findings) != 3 {
		t.Errorf("got %v from %s and report %q", err, document, report)
	}
}
