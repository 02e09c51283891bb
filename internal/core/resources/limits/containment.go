package limits

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
)

// These flags keep a job's files and processes together. The function Without accepts them as
// resources.
const (
	PrivateTmpFlag = "private-tmp"
	DelegateFlag   = "delegate"
	ContainFlag    = "contain"
)

// EscapedProcesses is listed as unenforced if a step's end cannot kill the processes that have
// left the step.
const EscapedProcesses = "escaped-processes"

// On reads a switch that is off unless it is given.
func On(value *bool) bool { return value != nil && *value }

func off(value *bool) bool { return value != nil && !*value }

// EndsEscaped reports whether a step's end also kills the processes that have left the step.
// That is so under --contain. It is also so for a step with private directories, because such a
// process would keep them alive.
func EndsEscaped(inForce api.Limits) bool { return On(inForce.Contain) || On(inForce.PrivateTmp) }

// ParsePrivateTmp returns l with the value of --private-tmp, which is true, false or a size.
func ParsePrivateTmp(l api.Limits, text string) (api.Limits, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		l.PrivateTmp, l.PrivateTmpBytes = new(true), nil
	case "false", "no", "off":
		l.PrivateTmp, l.PrivateTmpBytes = new(false), nil
	default:
		size, err := quantity.ParseSize(text)
		if err != nil {
			return l, fmt.Errorf("%w, or else true or false", err)
		} else if size == 0 {
			return l, fmt.Errorf("%q could mean no bound or no private directories; write true for the first, or false for the second", text)
		}
		l.PrivateTmp, l.PrivateTmpBytes = new(true), &size
	}
	return l, nil
}

// ContainmentFlag names one of these flags that a request gives, or returns "".
func ContainmentFlag(request api.Limits) string {
	switch {
	case request.Contain != nil:
		return ContainFlag
	case request.PrivateTmp != nil || request.PrivateTmpBytes != nil:
		return PrivateTmpFlag
	case request.Delegate != nil:
		return DelegateFlag
	}
	return ""
}

func checkContainment(request api.Limits) error {
	switch size := *cmp.Or(request.PrivateTmpBytes, new(uint64)); {
	case size > 0 && size < MinMemory, size > maxBytes:
		return invalid("--private-tmp: %d bytes is out of range; give a size from 1M up", size)
	case size > 0 && off(request.PrivateTmp):
		return invalid("--private-tmp is false and has a size; give only one of the two")
	case On(request.Contain) && (off(request.PrivateTmp) || off(request.Delegate)):
		return invalid("--contain needs --private-tmp and --delegate, so neither may be false; leave that out, or give --contain=false")
	}
	return nil
}

// withContainment returns l with the containment switches of first. A switch that first does
// not give comes from second.
func withContainment(l, first, second api.Limits) api.Limits {
	l.Contain, l.Delegate = cmp.Or(first.Contain, second.Contain), cmp.Or(first.Delegate, second.Delegate)
	if first.PrivateTmp == nil && first.PrivateTmpBytes == nil {
		first = second
	}
	l.PrivateTmp, l.PrivateTmpBytes = first.PrivateTmp, first.PrivateTmpBytes
	return l
}

// WithDefaultContainment applies the default containment to a new job's request. If the job
// switches off --private-tmp or --delegate, it does not get --contain by default.
func WithDefaultContainment(asked, defaults api.Limits) api.Limits {
	if off(asked.PrivateTmp) || off(asked.Delegate) {
		defaults.Contain = nil
	}
	if On(asked.PrivateTmp) && asked.PrivateTmpBytes == nil {
		asked.PrivateTmpBytes = defaults.PrivateTmpBytes
	}
	return withContainment(asked, asked, defaults)
}

// withContainmentInForce returns l with the switches that are in force. A step has each switch
// that its job has, and --contain implies the other two. A switch that is off is nil.
func withContainmentInForce(l, own, job api.Limits) api.Limits {
	sized := func(l api.Limits) bool { return l.PrivateTmpBytes != nil && *l.PrivateTmpBytes > 0 }
	contain := On(own.Contain) || On(job.Contain)
	l.Contain, l.Delegate = OnOrNil(contain), OnOrNil(contain || On(own.Delegate) || On(job.Delegate))
	if l.PrivateTmp = OnOrNil(contain || sized(own) || sized(job) || On(own.PrivateTmp) || On(job.PrivateTmp)); sized(job) {
		l.PrivateTmpBytes = job.PrivateTmpBytes
	}
	return l
}

// yes is shared, so that limits with the same switches compare as equal.
var yes = true

// OnOrNil is the reverse of On.
func OnOrNil(on bool) *bool {
	if on {
		return &yes
	}
	return nil
}
