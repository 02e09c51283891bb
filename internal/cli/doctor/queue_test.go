package doctor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

func TestAQueueThatDoesNotMove(t *testing.T) {
	waiting := func(id string, reason api.PendingReason, array *api.Array) api.Record {
		return api.Record{ID: id, State: api.Pending, Pending: &api.Wait{Reason: reason}, Array: array}
	}
	pending := []api.Record{waiting("1.main", api.PendingResources, nil), waiting("2.main", api.PendingHeld, nil)}
	expectCodes(t, judgeQueue(api.Queue{Pending: 2}, pending, "/queue").findings)

	pending = append(pending, waiting("3.main", api.PendingUnavailable, &api.Array{Count: 10}), waiting("4.main", api.PendingStartFailed, nil))
	findings := judgeQueue(api.Queue{Paused: &api.Pause{}, Problem: "the disk is full"}, pending, "/queue").findings
	expectCodes(t, findings, QueueBroken, QueuePaused, JobsCannotStart)
	if last := findings[len(findings)-1]; !strings.HasPrefix(last.Message, "11 pending jobs") || last.Fix != "stepmgr why 3.main" {
		t.Errorf("have %+v", last)
	}
}

func TestAQueueWithoutAManager(t *testing.T) {
	spool := t.TempDir()
	expectCodes(t, judgeUnattendedQueue(spool, "stepmgr list").findings)
	must(t, os.WriteFile(filepath.Join(spool, "job"), nil, 0o600))
	expectCodes(t, judgeUnattendedQueue(spool, "stepmgr list").findings, QueueUnattended)
}
