package slurmconf

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
)

const maxLineBytes = 64 << 10

// A line is a logical line that is not empty. Its comment is removed, and its continuation
// lines are joined to it.
type line struct {
	Position
	text string
	// unread is set on an Include in slurm.conf whose file could not be read, and says why.
	unread error
}

// A setting is one Key=Value, as it was written.
type setting struct {
	Position
	key, value string
}

// name returns the key in lower case, as this package's tables have it.
func (s setting) name() string { return strings.ToLower(s.key) }

func (s setting) refuse(problem error) error {
	return s.fault(fmt.Errorf("%s=%.80q: %w", s.key, s.value, problem))
}

func splitLines(path, text string) ([]line, error) {
	var lines []line
	var joined strings.Builder
	start, number := Position{File: path, Line: 1}, 0
	// The extra newline ends a continuation on the file's last line.
	for physical := range strings.SplitSeq(text+"\n", "\n") {
		if number++; strings.ContainsRune(physical, 0) {
			return nil, Position{path, number}.fault(errors.New("a NUL byte is not text; check that this is the right file, and save it as UTF-8"))
		}
		part, continues := uncomment(physical)
		if joined.WriteString(part); joined.Len() > maxLineBytes {
			return nil, start.fault(fmt.Errorf("the line is longer than %d KiB; split it, or use ranges", maxLineBytes>>10))
		} else if continues {
			continue
		}
		if whole := strings.TrimSpace(joined.String()); whole != "" {
			lines = append(lines, line{Position: start, text: whole})
		}
		joined.Reset()
		start.Line = number + 1
	}
	return lines, nil
}

// uncomment removes a line's comment. A backslash escapes the next character. If only
// blanks follow it, it continues the line.
func uncomment(physical string) (text string, continues bool) {
	var kept strings.Builder
	for {
		i := strings.IndexAny(physical, `#\`)
		if i < 0 {
			return kept.String() + physical, false
		}
		kept.WriteString(physical[:i])
		if physical[i] == '#' {
			return kept.String(), false
		}
		rest := physical[i+1:]
		if after := skipBlanks(rest); after == "" || after != rest && after[0] == '#' {
			return kept.String(), true
		}
		kept.WriteByte(rest[0])
		physical = rest[1:]
	}
}

// included returns the file that the line includes, if it is such a line.
func (l line) included() (path string, ok bool, err error) {
	word, rest := cutWord(l.text)
	word, _, hasEquals := strings.Cut(word, "=")
	if !strings.EqualFold(word, "include") {
		return "", false, nil
	}
	path, rest, err = cutValue(skipBlanks(rest))
	if err != nil || hasEquals || path == "" || rest != "" {
		return "", false, errors.New(`an Include takes one file; write "Include FILE", without "="`)
	}
	return path, true, nil
}

func (l line) settings() ([]setting, error) {
	var settings []setting
	for text := l.text; text != ""; text = skipBlanks(text) {
		key, rest, found := strings.Cut(text, "=")
		if key = strings.TrimSpace(key); !found || key == "" || strings.ContainsFunc(key, notInKey) {
			return nil, l.fault(fmt.Errorf(`%.80q is not a setting; write Key=Value, or start a comment with "#"`, text))
		}
		start := skipBlanks(rest)
		// In "Type= File=x", the second word is the next setting and not a value.
		if word, _ := cutWord(start); word == "" || start != rest && word[0] != '"' && strings.Contains(word, "=") {
			return nil, l.fault(fmt.Errorf("%.80s has no value; give it one, or remove it", key))
		}
		value, rest, err := cutValue(start)
		if err != nil {
			return nil, l.fault(fmt.Errorf("%.80s: %w", key, err))
		}
		settings, text = append(settings, setting{l.Position, key, value}), rest
	}
	return settings, nil
}

func cutValue(text string) (value, rest string, err error) {
	if !strings.HasPrefix(text, `"`) {
		value, rest = cutWord(text)
		return value, rest, nil
	}
	value, rest, closed := strings.Cut(text[1:], `"`)
	if stuck, _ := cutWord(rest); !closed || stuck != "" {
		return "", "", errors.New("the quotes do not enclose the value; put one at each end of it")
	}
	return value, rest, nil
}

func cutWord(text string) (word, rest string) {
	if i := strings.IndexFunc(text, unicode.IsSpace); i >= 0 {
		return text[:i], text[i:]
	}
	return text, ""
}

func skipBlanks(text string) string { return strings.TrimLeftFunc(text, unicode.IsSpace) }

func notInKey(r rune) bool {
	return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '_'
}
