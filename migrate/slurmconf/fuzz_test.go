package slurmconf

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

func FuzzSavedFormsGiveTheSameLines(f *testing.F) {
	for _, seed := range []string{sampleCgroup, sampleGres, "a\\ # b\nc\\\\\n\\#", `Include "a b"`} {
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
