package forms

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/stepmgr/stepmgr/internal/node/output"
)

// BatchStep is Slurm's name for the step that runs a job's script.
const BatchStep = "batch"

// FileValues are the values of the patterns, such as %j, in a file's name.
type FileValues struct {
	ID               ID
	Step             string
	Rank             int
	Name, User, Host string
}

// Expand replaces %j and the other patterns. As in Slurm, a backslash anywhere turns all patterns off.
func (v FileValues) Expand(pattern string) string {
	if strings.Contains(pattern, `\`) {
		return strings.NewReplacer(`\\`, `\`, `\`, "").Replace(pattern)
	}
	return output.Expand(pattern, v.lookUp)
}

func (v FileValues) lookUp(letter byte, pad func(number string) string) (value string, known bool) {
	switch letter {
	case 'j':
		return pad(v.ID.Raw()), true
	case 'J':
		if v.Step == BatchStep {
			return pad(v.ID.Raw()), true
		}
		return pad(v.ID.Raw()) + "." + v.Step, true
	case 'A':
		return pad(v.ID.Whole().String()), true
	case 'a':
		if v.ID.Index == NoIndex {
			return output.NoIndex, true
		}
		return pad(strconv.Itoa(v.ID.Index)), true
	case 'b':
		return pad(strconv.Itoa(max(v.ID.Index, 0) % 10)), true
	case 's':
		return pad(v.Step), true
	case 't':
		return pad(strconv.Itoa(v.Rank)), true
	case 'n':
		return pad("0"), true
	case 'N':
		return output.Component(cmp.Or(v.Host, Host())), true
	case 'x':
		return output.Component(v.Name), true
	case 'u':
		return output.Component(v.User), true
	}
	return "", false
}
