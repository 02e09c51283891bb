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
	// NoIndex is what Slurm writes for %a outside an array.
	NoIndex = "4294967294"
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

// Expand replaces patterns such as %j in a path. Anything that is not a known pattern stays as
// it is.
func (v Values) Expand(path string) string { return Expand(path, v.lookUp) }

// Expand replaces each pattern in a path by what lookUp returns for its letter. lookUp should
// pass a number through pad, which pads it to the width that the pattern asks for.
func Expand(path string, lookUp func(letter byte, pad func(number string) string) (value string, known bool)) string {
	var expanded strings.Builder
	for {
		before, rest, found := strings.Cut(path, "%")
		if expanded.WriteString(before); !found {
			return expanded.String()
		}
		path = strings.TrimLeft(rest, "0123456789")
		width := rest[:len(rest)-len(path)]
		value, known := "%", strings.HasPrefix(rest, "%")
		if !known && path != "" {
			value, known = lookUp(path[0], func(number string) string { return padded(number, width) })
		}
		if known {
			expanded.WriteString(value)
			path = path[1:]
		} else {
			expanded.WriteString("%" + width)
		}
	}
}

func (v Values) lookUp(letter byte, pad func(number string) string) (value string, known bool) {
	r := v.Record
	arrayID, index := r.Job, NoIndex
	if r.Array != nil && r.Array.Index != nil {
		arrayID, index = r.Array.ID, strconv.Itoa(*r.Array.Index)
	}
	switch letter {
	case 'j':
		return pad(r.Job), true
	case 'A':
		return pad(arrayID), true
	case 'a':
		return pad(index), true
	case 't':
		return pad(strconv.Itoa(v.Rank)), true
	case 'x':
		if r.Name == "" && len(r.Command) > 0 {
			return Component(filepath.Base(r.Command[0])), true
		}
		return Component(r.Name), true
	case 'u':
		return Component(v.User()), true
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

// Component turns a user's text into one safe component of a path. The result is printable, is
// not a hidden file, and cannot be mistaken for an option.
func Component(text string) string {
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
