package doctor

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/explain"
	"github.com/stepmgr/stepmgr/internal/node/store/disk"
)

// checkQueue asks the manager about its queue, if a manager is running. It never starts one.
func checkQueue(ctx context.Context, _ subject) (o outcome) {
	p := paths.Own()
	spool := filepath.Join(p.State, disk.SpoolDir)
	if !managerRuns(p) {
		o = judgeUnattendedQueue(spool, restartManager(p, false))
	} else {
		o = askAboutQueue(ctx, &client.Client{Socket: p.Socket()}, spool)
	}
	reportDamagedFiles(&o, spool)
	return o
}

func judgeUnattendedQueue(spool, start string) (o outcome) {
	if files, _ := os.ReadDir(spool); len(files) > 0 {
		o.add(QueueUnattended, spool+" holds a queue, and no manager runs; a job that is pending there starts only once one does", start)
	}
	o.summary = "no manager runs"
	return o
}

// askAboutQueue reports no finding if the manager does not answer. The manager may be
// busy, about to exit, or from a release that has no queue, and none of those makes the
// node unhealthy.
func askAboutQueue(ctx context.Context, manager *client.Client, spool string) (o outcome) {
	ctx, cancel := context.WithTimeout(ctx, checkDeadline/3)
	defer cancel()
	queue, err := manager.Queue(ctx)
	var pending []api.Record
	if err == nil && queue.Pending > 0 {
		pending, err = manager.List(ctx, api.Filter{States: []api.State{api.Pending}})
	}
	if err != nil {
		o.summary = "the manager does not tell: " + err.Error()
		return o
	}
	return judgeQueue(queue, pending, spool)
}

func judgeQueue(queue api.Queue, pending []api.Record, spool string) (o outcome) {
	o.summary = quantity.FormatCount(queue.Pending, "pending job")
	if queue.Problem != "" {
		o.add(QueueBroken, "the queue cannot be read or saved: "+queue.Problem, fmt.Sprintf("df -h %[1]s; ls -ld %[1]s", shell(spool)))
	}
	if pause := queue.Paused; pause != nil {
		message := "the queue has been paused since " + pause.Since.Format(time.RFC3339)
		if pause.Reason != "" {
			message += ": " + pause.Reason
		}
		o.add(QueuePaused, message, "stepmgr queue resume")
	}
	blocked, first := 0, ""
	for _, r := range pending {
		if r.Pending != nil && (r.Pending.Reason == api.PendingUnavailable || r.Pending.Reason == api.PendingStartFailed) {
			if blocked += explain.JobCount(r); first == "" {
				first = r.ID
			}
		}
	}
	if blocked > 0 {
		o.add(JobsCannotStart, quantity.FormatCount(blocked, "pending job")+" cannot start on the node as it is now", shell("stepmgr", "why", first))
	}
	return o
}
