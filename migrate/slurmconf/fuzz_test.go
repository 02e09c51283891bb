package slurmconf

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/stepmgr/stepmgr/internal/config"
)

func FuzzSavedFormsGiveTheSameLines(f *testing.F) {
	for _, seed := range []string{sampleCgroup, sampleGres, sampleSlurm, "a\\ # b\nc\\\\\n\\#", `Include "a b"`} {
		f.Add(seed)
	}
	linesOf := func(saved string) []line {
		lines, _ := splitLines("f", decode([]byte(saved)))
		return lines
	}
	f.Fuzz(func(t *testing.T, text string) {
		want := linesOf(text)
		if !utf8.ValidString(text) || strings.ContainsAny(text, "\x00\r") {
			return
		}
		for _, saved := range []string{text + "\n", "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"), asUTF16(binary.BigEndian, "\ufeff"+text)} {
			if got := linesOf(saved); !slices.Equal(got, want) {
				t.Fatalf("%q gave %v, want %v", saved, got, want)
			}
		}
	})
}

func FuzzConvert(f *testing.F) {
	for _, seed := range []string{
		sampleCgroup, sampleGres, "/dev/null\n/dev/cpu/*/[!a]\n",
		"Name=shard Count=7\nName=gpu File=\"/dev/a: [1-2]\"\nName=gpu MultipleFiles=/dev/b,/dev/c Flags=explicit\n",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(strings.ToLower(strings.ReplaceAll(text, `\`, "")), keyAllowedDevices) {
			t.Skip("it would read whichever file the fuzzer names")
		}
		var r Result
		lines, err := splitLines("f", text)
		if err == nil {
			r, err = convert([]source{{path: "f", lines: lines}}, "n09")
		}
		if err != nil {
			if !strings.HasPrefix(err.Error(), "f:") || strings.HasPrefix(err.Error(), "f: ") {
				t.Fatalf("the error has no line: %v", err)
			}
			return
		}
		var document map[string]yaml.Node
		if err := yaml.Unmarshal([]byte(r.YAML), &document); err != nil || strings.ContainsFunc(strings.ReplaceAll(r.YAML, "\n", ""), isUnprintable) {
			t.Fatalf("%q is not printable YAML: %v", r.YAML, err)
		}
		for _, l := range lines {
			if !slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Position == l.Position }) {
				t.Fatalf("%s is missing from the report", l.Position)
			}
		}
	})
}

func FuzzPoolFollowsSlurmConf(f *testing.F) {
	for _, seed := range [][2]string{
		{sampleSlurm, twoTypes},
		{"NodeName=n09 Gres=gpu:2,shard:9,bw:x:no_consume:4GB", twoTypes},
		{"NodeName=DEFAULT Gres=gpu:a100:1,gpu:t4,gpu:a100:1,mps:200\nNodeName=n09", twoTypes + "Name=mps File=/dev/null,/dev/zero"},
		{"NodeName=n09 Gres=gpu:a:3,gpu:b:1", "AutoDetect=nvml\nName=gpu Type=a File=/dev/a[9-10]\nName=gpu Type=b Links=-1,0 MultipleFiles=/dev/b,/dev/c"},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, slurmText, gresText string) {
		slurmLines, errSlurm := splitLines("f", slurmText)
		gresLines, errGres := splitLines("f", gresText)
		if errSlurm != nil || errGres != nil {
			return
		}
		r := Result{Node: "n09"}
		resources, err := convertGres(gresLines, []source{{path: "f", lines: slurmLines, isSlurmConf: true}}, &r)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "f:") || strings.HasPrefix(err.Error(), "f: ") {
				t.Fatalf("the error has no line: %v", err)
			}
			return
		}
		document, err := render(nil, resources)
		if err == nil {
			_, err = config.Parse([]byte(document))
		}
		if err != nil {
			t.Fatalf("%v in\n%s", err, document)
		}
	})
}
