package safetext

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/stepmgr/stepmgr/test/seeded"
)

func TestLineAndCell(t *testing.T) {
	for text, want := range map[string]string{
		"größe 日本": "größe 日本", "a\nb\t": `a\nb\t`, "\x1b[2J": `\x1b[2J`, "\xff": `\xff`, "\u009b\u202e": `\u009b\u202e`,
	} {
		if got := Line(text); got != want {
			t.Errorf("Line(%q): want %s, have %s", text, want, got)
		}
	}
	for text, want := range map[string]string{
		"": "", "a=1": "a=1", "=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", " =1": "' =1", "\t=1": `\t=1`,
	} {
		if got := Cell(text); got != want {
			t.Errorf("Cell(%q): want %s, have %s", text, want, got)
		}
	}
}

func TestCommandMeansTheSameToBash(t *testing.T) {
	argv := []string{"./solve", "--n=4", "", "a b", "it's", "$HOME", "*", "~", `\n`, "a\n'\\", "\x1b[0m", "\xffa"}
	const want = `./solve --n=4 '' 'a b' 'it'\''s' '$HOME' '*' '~' '\n' $'a\n\'\\' $'\x1b[0m' $'\xffa'`
	if got := Command(argv); got != want {
		t.Fatalf("want %s, have %s", want, got)
	}
	printed, err := exec.Command("bash", "-c", `printf '%s|' `+want).Output()
	if err != nil || string(printed) != strings.Join(argv, "|")+"|" {
		t.Errorf("bash read %q, %v", printed, err)
	}
}

func inert(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool {
		return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)
	})
}

func TestNothingActiveGetsThrough(t *testing.T) {
	texts := rapid.OneOf(rapid.String(), rapid.StringMatching(`[\x00-\x{a0}\x{202a}-\x{202e}]*`))
	seeded.Check(t, func(t *rapid.T) {
		text := texts.Draw(t, "text")
		raw := text + string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes"))
		for _, safe := range []string{Line(raw), Cell(raw), Command([]string{raw})} {
			if !inert(safe) {
				t.Fatalf("%q", safe)
			}
		}
		document, _ := json.Marshal(text)
		var again string
		if safe := JSON(document); json.Unmarshal(safe, &again) != nil || again != text || !inert(string(safe)) {
			t.Fatalf("as JSON: %q", safe)
		}
	})
}
