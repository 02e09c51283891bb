package slurmconf

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"golang.org/x/sys/unix"
)

const (
	sampleCgroup = `# Reviewed in März # twice, AllowedRAMSpace=1
CgroupAutomount=yes
CgroupMountpoint="/sys/fs/cgroup"
ConstrainRAMSpace=yes
ConstrainSwapSpace=yes # since the upgrade
AllowedSwapSpace=12.50
MaxRAMPercent=97.3
`
	sampleGres = `AutoDetect=nvml
NodeName=n[08-11] Name=gpu Type=a100 Count=3 \
File=/dev/accel[0,2-3] Cores=0-7 Links=-1,,0
NodeName=n12 Name=gpu File=/dev/accel9
Name=licence Count=2K
`
	sampleSlurm = `# Geändert im März
ClusterName=Lab
SlurmctldHost=head(10.0.0.1)
AuthAltParameters=jwt_key=/var/spool/jwt.key
DebugFlags+=Gres
SuspendExcNodes=
this line is no setting "at all
Include accounting.conf
NodeName=DEFAULT RealMemory=1000 Gres=gpu:1
NodeName=m[1 Features= Gres=gpu:::
NodeName=n[08-11],login CPUs=8 \
  Gres=gpu:t4:1(S:0),gpu:a100:2(S:0,1) Reason="no Gres=here" # Gres=gpu:9
NodeSet=all Feature=gpu
PartitionName=p Nodes=ALL TRESBillingWeights="CPU=1.0,GRES/gpu=2.0"
`
)

// inDirectory changes to a new directory with these files.
func inDirectory(t *testing.T, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func mustImport(t *testing.T, paths ...string) Result {
	t.Helper()
	r, err := Import(paths, "n09")
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func importText(t *testing.T, text string) Result {
	t.Helper()
	inDirectory(t, map[string]string{"f": text})
	return mustImport(t, "f")
}

// settingsIn returns the YAML on one line, without its comments.
func settingsIn(r Result) string {
	lines := slices.DeleteFunc(strings.Split(r.YAML, "\n"), func(l string) bool { return strings.HasPrefix(skipBlanks(l), "#") })
	return strings.Join(strings.Fields(strings.Join(lines, " ")), " ")
}

func wantFindings(t *testing.T, r Result, wanted ...string) {
	t.Helper()
	var all []string
	for _, f := range r.Findings {
		all = append(all, fmt.Sprintf("%s %s=%s %s", f.Position, f.Key, f.Value, f.Verdict))
	}
	for _, want := range wanted {
		if !slices.Contains(all, want) {
			t.Errorf("no finding %q among\n%s", want, strings.Join(all, "\n"))
		}
	}
}

func warningsIn(r Result) string {
	var text strings.Builder
	for _, w := range r.Warnings {
		fmt.Fprintf(&text, "%s: %s\n", w.Position, w.Message)
	}
	return text.String()
}

func wantRefusal(t *testing.T, path, want string) {
	t.Helper()
	if r, err := Import([]string{path}, "n09"); err == nil || !strings.Contains(err.Error(), want) || r.YAML != "" {
		t.Errorf("got %q and error %v, want only an error with %q", r.YAML, err, want)
	}
}

func TestWholeDocument(t *testing.T) {
	inDirectory(t, map[string]string{"cgroup.conf": sampleGres, "gres.conf": sampleCgroup})
	r := mustImport(t, "cgroup.conf", "gres.conf")
	want := header + `memory:
  constrain_ram: true
  constrain_swap: true
  ram_percent: 100
  swap_percent: 12.5
  min_ram: 30M
  # Slurm's caps are shares of RealMemory in slurm.conf. If that is not the
  # physical RAM, add it here, as in "node_memory: 192000M".
  max_ram_percent: 97.3
  max_swap_percent: 100
gres:
  - name: gpu
    type: a100
    files: [/dev/accel0, /dev/accel2, /dev/accel3]
    env: [cuda]
  - name: licence
    count: 2048
`
	if r.YAML != want {
		t.Errorf("got\n%s\nwant\n%s", r.YAML, want)
	}
	if want := []File{{"cgroup.conf", Gres}, {"gres.conf", Cgroup}}; !slices.Equal(r.Files, want) {
		t.Errorf("content must decide the kind: got %v, want %v", r.Files, want)
	}
}

func asUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestHowAFileIsSavedChangesNothing(t *testing.T) {
	for _, clean := range []string{sampleCgroup, sampleGres, sampleSlurm} {
		want := importText(t, clean)
		crlf := strings.ReplaceAll(clean, "\n", "\r\n")
		for name, text := range map[string]string{
			"BOM":              "\ufeff" + clean,
			"CRLF":             crlf,
			"CR":               strings.ReplaceAll(clean, "\n", "\r"),
			"UTF-16LE":         asUTF16(binary.LittleEndian, "\ufeff"+crlf),
			"UTF-16BE":         asUTF16(binary.BigEndian, "\ufeff"+clean),
			"unmarked UTF-16":  asUTF16(binary.LittleEndian, clean),
			"Latin-1":          strings.ReplaceAll(clean, "ä", "\xe4"),
			"spacing":          "  " + strings.NewReplacer("=", " =\t", "\n", " \t\n\t").Replace(clean),
			"no-break spaces":  strings.ReplaceAll(clean, " ", "\u00a0"),
			"no final newline": strings.TrimSuffix(clean, "\n"),
			"final backslash":  strings.TrimSuffix(clean, "\n") + `\`,
		} {
			if got := importText(t, text); got.YAML != want.YAML || !slices.Equal(got.Findings, want.Findings) {
				t.Errorf("%s: got\n%s%v\nwant\n%s%v", name, got.YAML, got.Findings, want.YAML, want.Findings)
			}
		}
	}
}

func TestErrorsNameFileLineAndCause(t *testing.T) {
	for text, want := range map[string]string{
		"ConstrainCores=yes\n\nConstrainRAMSpce=yes":       "f:3: ConstrainRAMSpce is not a key of cgroup.conf",
		"ConstrainCores=\\\nyes\nConstrainRAMSpace=on":     `f:3: ConstrainRAMSpace="on": not a boolean`,
		"ConstrainCores=yes\nName=gpu":                     "f:2: Name belongs in gres.conf",
		"Colour=c":                                         "f:1: Colour is a key of neither",
		"ConstrainCores=yes\nTaskPlugin=task/cgroup":       "f:2: TaskPlugin belongs in slurm.conf",
		"Name=gpu File=/dev/a Flags=no_gpu_env,opencl_env": "no_gpu_env contradicts",
		"ConstrainCores yes":                               `f:1: "ConstrainCores yes" is not a setting`,
		"ConstrainCores=yes ; why":                         `f:1: "; why" is not a setting`,
		"ConstrainCores=":                                  "f:1: ConstrainCores has no value",
		`CgroupMountpoint="/sys`:                           "f:1: CgroupMountpoint: the quotes",
		"CgroupPlugin=cgroup/v3":                           "write one of autodetect",
		"AllowedRAMSpace=95%":                              "not a percentage",
		"AllowedRAMSpace=97,5":                             "not a percentage",
		"AllowedSwapSpace=-1":                              "not a percentage",
		"AllowedSwapSpace=NaN":                             "not a percentage",
		"MinRAMSpace=30M":                                  "not a number of MiB",
		"ConstrainRAMSpace=1\nAllowedRAMSpace=0":           `f:2: AllowedRAMSpace="0": it leaves a job no memory`,
		"ConstrainSwapSpace=1\nMaxRAMPercent=0":            `f:2: MaxRAMPercent="0": it leaves a job no memory`,
		"Include a b":                                      "f:1: an Include takes one file",
		"Include=a":                                        "f:1: an Include takes one file",
		"\nInclude gone":                                   "f:2: read gone: no such file",
		"Include f":                                        "f:1: read f: it includes itself",
		"\x7fELF\x00\x00":                                  "f:1: a NUL byte is not text",
		strings.Repeat("Cores=1 \\\n", maxLineBytes):       "f:1: the line is longer",
		"/dev/null\nConstrainCores=yes":                    `f:2: "ConstrainCores=yes" is not an allowed device`,
		strings.Repeat("/dev/abc\n", 9999):                 "f:2049: the allowed devices take more",
		strings.Repeat("Name=a\n", 9999):                   "f:8193: the node has more than 8192 lines",
		"File=/dev/a":                                      "f:1: the line has no Name",
		"Name=gpu Count=2":                                 "f:1: a GPU needs its device",
		"Name=gpu Cores= File=/dev/a":                      "f:1: Cores has no value",
		"Name=gpu File=/dev/a[0-1] Count=3":                "the files make it 2",
		"Name=gpu MultipleFiles=/dev/a[0-1] Count=2":       "the files make it 1",
		"Name=gpu File=/dev/a MultipleFiles=/dev/b":        "exclude each other",
		"Name=gpu File=a0":                                 "not an absolute path",
		`Name=gpu File=""`:                                 "names no file",
		"Name=gpu File=/dev/a*":                            "is a pattern",
		"Name=gpu File=/dev/a\x1bc":                        "unprintable",
		"Name=gpu File=/dev/a[0-99999999999]":              "more than 1024",
		"Name=gpu File=/dev/a[0,0]":                        "twice",
		"Name=gpu File=/dev/a\nName=GPU File=/dev//a":      `f:2: gpu already has "/dev/a", from f:1`,
		strings.Repeat("Name=a File=/dev/[1-1000]\n", 99):  "f:5: the node has more than 4096",
		"Name=gpu Type=3090 File=/dev/a":                   "put a letter in it",
		"Name=none":                                        "rename it",
		"Name=a:b":                                         "rename it",
		"Name=a Count=1.5":                                 "not a count",
		"Name=a Count=99999999P":                           "counts up to",
		"Name=a Flags=shiny":                               "write one of all_sharing",
		"Name=mps File=/dev/a[0-3] Count=3":                "less than one share",
		"AutoDetect=yes":                                   "write one of nvml",
		"NodeName=n[1 Name=a":                              "f:1: NodeName: the brackets",
	} {
		inDirectory(t, map[string]string{"f": text})
		wantRefusal(t, "f", want)
	}
}

func TestIncludesAreRelativeAndInPlace(t *testing.T) {
	inDirectory(t, map[string]string{
		"etc/main":      "MinRAMSpace=1\ninclude site/one\nMaxRAMPercent=80\n",
		"etc/site/one":  "INCLUDE \"two\" # generated\nMaxRAMPercent=70\ninclude none\n",
		"etc/site/two":  "\ufeffConstrainRAMSpace=up\r\nminramspace=2\r\n",
		"etc/site/none": "# Nothing yet.\n",
	})
	// The shell's "*" also names files that are included, and must not apply them twice.
	for _, paths := range [][]string{{"etc/main"}, {"etc/site/two", "etc/main", "etc/site/one", "./etc/main"}} {
		r := mustImport(t, paths...)
		if got := settingsIn(r); !strings.HasSuffix(got, "min_ram: 2M max_ram_percent: 80") || len(r.Files) != 1 {
			t.Errorf("%v: got %s from %v", paths, got, r.Files)
		}
		wantFindings(t, r, "etc/main:1 MinRAMSpace=1 without-effect", "etc/site/two:2 minramspace=2 carried-over")
	}
}

func TestEndlessInputIsRefused(t *testing.T) {
	files := map[string]string{"a": "Include b", "b": "\nInclude link", "huge": "", "piped": "Include pipe", "twice40": ""}
	for i := range 40 {
		files[fmt.Sprint("twice", i)] = strings.Repeat(fmt.Sprintf("Include twice%d\n", i+1), 2)
	}
	inDirectory(t, files)
	for _, err := range []error{os.Symlink("a", "link"), os.Truncate("huge", maxSourceBytes+1), unix.Mkfifo("pipe", 0o600)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	wantRefusal(t, "a", "b:2: read link: it includes itself")
	wantRefusal(t, "twice0", "more than 1000 included files")
	wantRefusal(t, "huge", "4 MiB at most")
	wantRefusal(t, "piped", "piped:1: read pipe: it is not a regular file")
	wantRefusal(t, ".", "not a regular file")
}

func TestEmptyFiles(t *testing.T) {
	inDirectory(t, map[string]string{"cgroup.conf": "# Defaults.\n", "other": ""})
	if r := mustImport(t, "cgroup.conf"); settingsIn(r) != "memory: constrain_swap: false" || len(r.Warnings) != 1 {
		t.Errorf("an empty cgroup.conf gave %+v, not Slurm's defaults and a warning", r)
	}
	if r := mustImport(t, "other"); r.YAML != header || warningsIn(r) != "other: the file has no settings\n" {
		t.Errorf("got %+v", r)
	}
}

func TestAllowedDevices(t *testing.T) {
	inDirectory(t, map[string]string{
		"etc/naming": "AllowedDevicesFile=list\n", "etc/list": "/dev/urandom\n/dev/nul*\n",
		"missing": "AllowedDevicesFile=gone\n", "gres": "Name=gpu File=/dev/null\n",
	})
	for _, paths := range [][]string{{"etc/naming", "gres"}, {"etc/list", "gres"}, {"missing", "etc/list", "gres"}} {
		r := mustImport(t, paths...)
		wantFindings(t, r, "etc/list:1 =/dev/urandom without-effect", "etc/list:2 =/dev/nul* different")
		if got := warningsIn(r); len(r.Warnings) != 1 || !strings.HasPrefix(got, "etc/list:2: /dev/null is in the pool") {
			t.Errorf("%v: got warnings %s", paths, got)
		}
	}
	if got := warningsIn(mustImport(t, "missing")); !strings.HasPrefix(got, "missing:1: the allowed devices were not checked: read gone") {
		t.Errorf("got warnings %s", got)
	}
}
