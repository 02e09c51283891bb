package hooks

import (
	"strings"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

func TestRun(t *testing.T) {
	t.Setenv("SECRET", "the manager's own")
	notice := Notice{Kind: Stuck, Record: api.Record{ID: "7.0", Job: "7"}, StuckSteps: 2}
	for name, c := range map[string]struct {
		argv    []string
		timeout time.Duration
		want    string
	}{
		"environment": {[]string{"/bin/sh", "-c", `[ "$STEPMGR_HOOK $STEPMGR_JOB_ID $STEPMGR_STEP_ID $STEPMGR_STUCK_STEPS$SECRET" = "stuck 7 7.0 2" ]`}, time.Minute, ""},
		"failure":     {[]string{"/bin/sh", "-c", `echo "$0"; exit 3`, "$HOME; x"}, time.Minute, "exit status 3 ($HOME; x)"},
		"missing":     {[]string{"/nonexistent"}, time.Minute, "check hooks.stuck"},
		"slow":        {[]string{"/bin/sh", "-c", "sleep 600 & wait"}, 100 * time.Millisecond, "killed after 100ms"},
	} {
		if err := Run(t.Context(), c.argv, c.timeout, notice); (err == nil) != (c.want == "") || (err != nil && !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%s: want %q, have %v", name, c.want, err)
		}
	}
}
