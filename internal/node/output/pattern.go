package output

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"unicode"

	"github.com/stepmgr/stepmgr/api"
)

const (
	// noIndex is what Slurm writes for %a outside an array.
	noIndex = "4294967294"
	// maxWidth is the most digits that a number is padded to, as in Slurm.
	maxWidth = 10
	// maxNameBytes leaves room for more than the name in a file name's 255 bytes.
	maxNameBytes = 128
)

// Values are what the patterns in the name of an output file stand for.
type Values struct {
	Record api.Record
	Rank   int
	// User returns the name of the job's owner. It is called only for %u.
	User func() string
}

// Expand replaces %j and its kind in a path. What is no pattern stays as it is.
func (v Values) Expand(path string) string {
	var expanded strings.Builder
	for {
		before, rest, found := strings.Cut(path, "%")
		if expanded.WriteString(before); !found {
			return expanded.String()
		}
		afterWidth := strings.TrimLeft(rest, "0123456789")
		width := rest[:len(rest)-len(afterWidth)]
		if value, known := v.lookUp(afterWidth, width); known {
			expanded.WriteString(value)
			path = afterWidth[1:]
		} else {
			expanded.WriteString("%" + width)
			path = afterWidth
		}
	}
}

// lookUp returns the value of the letter at the start of text.
func (v Values) lookUp(text, width string) (value string, known bool) {
	r := v.Record
	arrayID, index := r.Job, noIndex
	if r.Array != nil && r.Array.Index != nil {
		arrayID, index = r.Array.ID, strconv.Itoa(*r.Array.Index)
	}
	switch text[:min(1, len(text))] {
	case "j":
		return padded(r.Job, width), true
	case "A":
		return padded(arrayID, width), true
	case "a":
		return padded(index, width), true
	case "t":
		return padded(strconv.Itoa(v.Rank), width), true
	case "x":
		if r.Name == "" && len(r.Command) > 0 {
			return component(filepath.Base(r.Command[0])), true
		}
		return component(r.Name), true
	case "u":
		return component(v.User()), true
	case "%":
		return "%", width == ""
	}
	return "", false
}

// padded puts zeros before a number, and leaves any other id as it is.
func padded(id, width string) string {
	if strings.Trim(id, "0123456789") != "" {
		return id
	}
	digits, _ := strconv.Atoi(width) // That gives 0 for no width, and the largest int for a huge one.
	return fmt.Sprintf("%0*s", min(digits, maxWidth), id)
}

// component makes a user's text one visible part of a path, which no tool takes for an option.
func component(text string) string {
	var safe strings.Builder
	for at, r := range text {
		if safe.Len() >= maxNameBytes {
			break
		}
		if r == '/' || r == unicode.ReplacementChar || !unicode.IsGraphic(r) || (at == 0 && (r == '.' || r == '-')) {
			r = '_'
		}
		safe.WriteRune(r)
	}
	return cmp.Or(safe.String(), "_")
}
