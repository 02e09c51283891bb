package job

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stepmgr/stepmgr/api"
)

func commandOf(args ...string) (command []api.Text) {
	for _, arg := range args {
		command = append(command, api.Text(arg))
	}
	return command
}

func TestAShortCommandIsRecordedAsValidText(t *testing.T) {
	if have, want := RecordedCommand(commandOf("größe", "", "a\xffb"), MaxRecordedCommandBytes), []string{"größe", "", "a\uFFFDb"}; !slices.Equal(have, want) {
		t.Errorf("want %q, have %q", want, have)
	}
	if have := RecordedCommand(nil, MaxRecordedCommandBytes); have != nil {
		t.Errorf("no command is recorded as %q", have)
	}
}

func TestALongCommandIsCutToItsSizeInJSON(t *testing.T) {
	for _, unit := range []string{"", "a", "é", "😀", "\"", "\n", "\x01", "\u2028", "<", "a\xff"} {
		for _, each := range []int{1, 7, 1000, 100_000} {
			if unit == "" && each > 1 {
				continue
			}
			recorded := RecordedCommand(slices.Repeat(commandOf(strings.Repeat(unit, each)), 100_000/each), MaxRecordedCommandBytes)
			var data bytes.Buffer
			encoder := json.NewEncoder(&data)
			encoder.SetEscapeHTML(false)
			if err := encoder.Encode(recorded); err != nil {
				t.Fatal(err)
			}
			const marks = 32 // for the brackets and the "…"
			all := strings.Join(recorded, "")
			if size := data.Len(); size > MaxRecordedCommandBytes+marks || size < MaxRecordedCommandBytes-marks || !strings.HasSuffix(all, "…") || !utf8.ValidString(all) {
				t.Errorf("arguments of %d times %q take %d bytes, and end in %q", each, unit, size, all[max(0, len(all)-8):])
			}
		}
	}
}
