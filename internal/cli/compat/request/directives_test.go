package request

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/stepmgr/stepmgr/internal/cli/compat/getopt"
	"github.com/stepmgr/stepmgr/test/seeded"
)

func TestScriptsAsPeopleSaveThemAreReadOrRefusedWithTheCause(t *testing.T) {
	const clean = "#!/bin/sh\n#SBATCH --mem=1G\ntrue\n"
	for script, want := range map[string]string{
		clean:                                 "[{mem 1G}]",
		strings.TrimSuffix(clean, "\ntrue\n"): "[{mem 1G}]",
		"#!/bin/sh\n\n \t\n # x\n#SBATCH\t--mem \t 1G  # why\n": "[{mem 1G}]",
		"#!/bin/sh\n#SBATCH--mem=1G":                            "[{mem 1G}]",
		"#!/bin/sh\nset -e\n#SBATCH --mem=1G\n":                 "[]",
		"#!/bin/sh\n#SBATCH -J caf\xe9\n":                       "[{job-name caf\xe9}]",
		"#!/bin/sh\n#SBATCH -p '' -J a\\ b\"#\"\n":              "[{partition } {job-name a b#}]",
		"\uFEFF" + clean:                                        "byte order mark",
		"\xff\xfe#\x00!\x00":                                    "UTF-16",
		strings.ReplaceAll(clean, "\n", "\r\n"):                 "DOS or Mac line breaks",
		strings.ReplaceAll(clean, "\n", "\r"):                   "DOS or Mac line breaks",
		"\n" + clean:                                            "make its first line #!",
		"\x7fELF\x00":                                           "NUL byte",
		" \n":                                                   "empty",
		clean + strings.Repeat("x", MaxScriptBytes):             "larger than 1 MiB",
		"#!/bin/sh\n#SBATCH –mem=1G\n":                          `line 2 of the script: "–mem=1G" is not an option; write --name=value with plain hyphens`,
		"#!/bin/sh\n#SBATCH\u00a0--mem=1G\n":                    `"\u00a0--mem=1G" is not an option`,
		"#!/bin/sh\n#SBATCH --mem = 1G\n":                       `"1G" is not an option`,
		"#!/bin/sh\n#SBATCH -n1 \\\n":                           "a backslash does not continue a directive",
		"#!/bin/sh\n#SBATCH hetjob\n":                           `"hetjob" is not an option`,
		"#!/bin/sh\n#SBATCH --wrap=true\n":                      "--wrap has no place in a script",
	} {
		var d Directives
		err := CheckScript(script)
		if err == nil {
			d, err = ReadDirectives(script)
		}
		if have := fmt.Sprint(d.Options); (err == nil && have != want) || (err != nil && !strings.Contains(err.Error(), want)) {
			t.Errorf("%.60q: want %s, have %s, %v", script, want, have, err)
		}
	}
}

func TestSpacingQuotesAndCommentsDoNotChangeTheDirectives(t *testing.T) {
	short := map[string]string{"job-name": "J", "output": "o", "partition": "p", "chdir": "D"}
	blanks := rapid.StringMatching(`[ \t]{1,3}`)
	seeded.Check(t, func(t *rapid.T) {
		script, want := "#!/bin/bash\n", []getopt.Option{}
		for range rapid.IntRange(0, 6).Draw(t, "lines") {
			script += rapid.SampledFrom([]string{"", "\n", "  \n", "# note\n", "##SBATCH --hold\n", " #SBATCH --hold\n"}).Draw(t, "filler")
			name := rapid.SampledFrom([]string{"job-name", "output", "partition", "chdir"}).Draw(t, "option")
			value := rapid.StringMatching(`[a-z $#"'\\%é*=-]{1,12}`).Draw(t, "value")
			quote := rapid.SampledFrom([]string{`"`, `'`, ``}).Draw(t, "quote")
			written := ""
			for _, r := range value {
				if r == '\\' || string(r) == quote || (quote == "" && strings.ContainsRune(` #"'`, r)) {
					written += `\`
				}
				written += string(r)
			}
			flag := rapid.SampledFrom([]string{"--" + name + "=", "--" + name + blanks.Draw(t, "gap"), "-" + short[name], "-" + short[name] + " "}).Draw(t, "form")
			script += "#SBATCH" + blanks.Draw(t, "gap") + flag + quote + written + quote + rapid.SampledFrom([]string{"", " ", "\t# it's why"}).Draw(t, "end") + "\n"
			want = append(want, getopt.Option{Name: name, Value: value})
		}
		if d, err := ReadDirectives(script + "true\n#SBATCH --bogus\n"); err != nil || !slices.Equal(d.Options, want) {
			t.Fatalf("want %v, have %v, %v from:\n%s", want, d.Options, err, script)
		}
	})
}

func FuzzAScriptIsRefusedOrAsksForWhatANodeCanCount(f *testing.F) {
	for _, head := range []string{
		"-n 2 -c2 --mem-per-cpu=1G -t 1-0", "--array=0-999999:3%4", "-a 0-99999999999", "--gpus-per-task=a100:2 -n3 --mem-per-gpu 1T", "--exclusive --mem=0",
		"-d afterok:1:2_[1-3],singleton --begin=now+1hour --nice", "--signal=B:USR1@90 -t1 --export=A,B='1,2' --open-mode=a", "-J 'a\r", "--gres=gpu:0",
	} {
		f.Add("#!/bin/sh\n#SBATCH " + head + "\n")
	}
	f.Fuzz(func(t *testing.T, script string) {
		if CheckScript(script) != nil {
			return
		}
		d, err := ReadDirectives(script)
		if err != nil {
			return
		}
		options, err := Merge(d.Options)
		if err != nil {
			return
		}
		b, err := options.Batch("job", caller, node)
		if err != nil {
			return
		} else if r := b.Resources; *r.Limits.CPUs == 0 || r.Tasks == 0 || (r.Limits.MemoryBytes != nil && *r.Limits.MemoryBytes == 0) || b.Files.Output == "" {
			t.Errorf("%q asks for %+v", script, r)
		}
		for _, entry := range slices.Concat(b.Environment, b.Spec.Notes) {
			if strings.IndexByte(entry, '=') < 1 {
				t.Errorf("%q gives the variable or note %q", script, entry)
			}
		}
	})
}
