package explain

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// whoEscaped says which processes have left a step and where they went. The record must
// have at least one escape.
func whoEscaped(r api.Record) string {
	var names []string
	for _, e := range r.Escaped[:min(len(r.Escaped), 3)] {
		names = append(names, fmt.Sprintf("%s[%d] to %s", safetext.Line(e.Comm), e.PID, safetext.Line(e.Cgroup)))
	}
	return quantity.FormatCount(r.Escapes, "process") + " left the step and its limits" + listSample(": ", names, r.Escapes)
}

// fateOfEscaped says what has become of the processes that left.
func fateOfEscaped(r api.Record) string {
	switch ended := limits.EndsEscaped(r.Limits) && !slices.Contains(r.Unenforced, limits.EscapedProcesses); {
	case ended && r.State.Final():
		return "what still ran outside was killed when the step ended"
	case ended:
		return "what still runs outside will be killed when the step ends"
	case r.Mode == "hybrid" || r.Mode == "legacy":
		// An escaped process usually stays in the step's cgroups in the v1 hierarchies
		// that systemd does not use, so the step's end may still kill it.
		return "what runs outside is not counted, and may outlive the step"
	}
	return "what runs outside is not counted, and does not end with the step"
}

// escapeRemedy says how to keep such processes from leaving the step.
func escapeRemedy(r api.Record) string {
	toSession := slices.ContainsFunc(r.Escaped, func(e api.Escape) bool { return strings.HasPrefix(path.Base(e.Cgroup), "session-") })
	switch {
	case toSession:
		return "to keep sudo -i and su - inside, an administrator can include /etc/pam.d/stepmgr-stay"
	case limits.On(r.Limits.Contain):
		return "to keep it inside, have it not ask systemd for a scope of its own"
	}
	return "to keep podman, tmux and the like inside, give the job --contain"
}

func escapesWithRemedy(r api.Record) string {
	if r.Escapes == 0 {
		return ""
	}
	return whoEscaped(r) + "; " + fateOfEscaped(r) + "; " + escapeRemedy(r)
}

func (a *Account) escapes(r api.Record) {
	if r.Escapes > 0 {
		a.say("%s; %s.", whoEscaped(r), fateOfEscaped(r))
		a.advise("%s.", capitalize(escapeRemedy(r)))
	}
}
