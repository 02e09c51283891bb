// Package safetext escapes text that comes from users, so that it cannot control a
// terminal, forge a line in a log or run a formula in a spreadsheet.
package safetext

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Line escapes control characters, direction overrides and bytes that are not UTF-8, so
// that the text is printed on one line and hides nothing.
func Line(text string) string {
	var safe strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&safe, `\x%02x`, text[0])
		case unicode.IsGraphic(r):
			safe.WriteRune(r)
		default:
			safe.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
		text = text[size:]
	}
	return safe.String()
}

// Command joins a command's arguments, quoting them as a shell would need.
func Command(argv []string) string {
	words := make([]string, len(argv))
	for i, arg := range argv {
		special := func(r rune) bool {
			return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-+=.,:/@%", r)
		}
		switch {
		case Line(arg) != arg:
			words[i] = "$'" + Line(strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(arg)) + "'"
		case arg == "" || strings.ContainsFunc(arg, special):
			words[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		default:
			words[i] = arg
		}
	}
	return strings.Join(words, " ")
}

// Cell makes text safe as a CSV field: a leading apostrophe keeps a spreadsheet
// from reading it as a formula.
func Cell(text string) string {
	text = Line(text)
	if trimmed := strings.TrimSpace(text); trimmed != "" && strings.ContainsRune("=+-@", rune(trimmed[0])) {
		return "'" + text
	}
	return text
}

// JSON escapes the characters that encoding/json leaves alone but that a terminal may act
// on: DEL, the C1 controls and direction overrides. The document's meaning does not
// change.
func JSON(document []byte) []byte {
	safe := make([]byte, 0, len(document))
	for _, r := range string(document) {
		if r >= 0x7f && r <= 0xffff && !unicode.IsGraphic(r) {
			safe = fmt.Appendf(safe, `\u%04x`, r)
		} else {
			safe = utf8.AppendRune(safe, r)
		}
	}
	return safe
}
