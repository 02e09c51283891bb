package commands

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/internal/node/store"
	"github.com/stepmgr/stepmgr/internal/node/store/disk"
	"github.com/stepmgr/stepmgr/internal/server/ondemand"
	"github.com/stepmgr/stepmgr/migrate"
)

// startPatience covers a manager that another client is starting, or that is just exiting.
const startPatience = 45 * time.Second

// A directory knows where the managers are.
type directory interface {
	// own returns the caller's own manager, which for root is the system's.
	own() *client.Client
	// ownMayHave spares starting a manager that would have nothing to tell.
	ownMayHave(need) bool
	// system returns the system's manager to an ordinary user, who cannot start
	// it. It is nil if there is none.
	system() *client.Client
	// enclosing returns the manager of the job that this process is in, or nil.
	enclosing() *client.Client
}

// reachable is replaced by tests, which must never find a real manager.
var reachable directory = thisNode{}

type thisNode struct{}

func (thisNode) own() *client.Client {
	p := paths.Own()
	if p.System && ondemand.ServiceInstalled() {
		return client.System()
	}
	return &client.Client{
		Socket:       p.Socket(),
		Patience:     startPatience,
		StartManager: func(ctx context.Context) error { return ondemand.Start(ctx, p) },
	}
}

func (thisNode) system() *client.Client {
	if _, err := os.Stat(client.SystemSocket); err != nil || os.Geteuid() == 0 {
		return nil
	}
	return client.System()
}

func (thisNode) enclosing() *client.Client {
	if os.Geteuid() == 0 {
		return nil // Root has only the one.
	}
	at, _ := migrate.Locate(os.Getpid())
	job := placement.Enclosing(at)
	switch {
	case job.Slice == "":
		return nil
	case strings.Contains(job.Path, "/user@"), !paths.System().HasSystemd() && store.HasLiveSteps(paths.Own()):
		return reachable.own()
	}
	return reachable.system()
}

func (n thisNode) ownMayHave(wanted need) bool {
	p := paths.Own()
	_, errSocket := os.Stat(p.Socket())
	if errSocket == nil || store.HasLiveSteps(p) || (p.System && ondemand.ServiceInstalled()) || hasQueue(p) {
		return true
	} else if wanted == liveSteps {
		return false
	}
	// A manager will say that its disk hangs, but a live job elsewhere must not wait for that.
	has, known := store.HasHistory(p)
	return has || (!known && (wanted == pastSteps || n.system() == nil))
}

// queuePatience is short, because a disk that hangs must not hold up a list of other jobs.
const queuePatience = 500 * time.Millisecond

// hasQueue reports whether a manager has left a queue on disk, as after a reboot.
func hasQueue(p paths.Paths) bool {
	found := make(chan bool, 1)
	go func() {
		var names []string
		if dir, err := os.Open(filepath.Join(p.State, disk.SpoolDir)); err == nil {
			names, _ = dir.Readdirnames(1)
			dir.Close()
		}
		found <- len(names) > 0
	}()
	select {
	case has := <-found:
		return has
	case <-time.After(queuePatience):
		return false
	}
}

// A need is what a command wants from the managers that it asks.
type need int

const (
	liveSteps need = iota
	pastSteps
	// oneJob is a job that may be live or finished.
	oneJob
)

// managers lists the managers that may have something to tell, in the order in
// which an id is sought.
func managers(wanted need) []*client.Client {
	if enclosing := reachable.enclosing(); enclosing != nil {
		return []*client.Client{enclosing}
	}
	var found []*client.Client
	if reachable.ownMayHave(wanted) {
		found = append(found, reachable.own())
	}
	if system := reachable.system(); system != nil {
		found = append(found, system)
	}
	return found
}

// managerOf finds the manager that has a job. The caller's own job comes before
// another user's, then a live job before a finished one, and then the later one.
func managerOf(ctx context.Context, id string) (*client.Client, error) {
	job, _, err := api.SplitID(id)
	if err != nil {
		return nil, err
	}
	candidates := managers(oneJob)
	if len(candidates) == 1 {
		return candidates[0], nil
	}
	var best *client.Client
	var bestRecord api.Record
	err = api.Errorf(api.NoSuchJob, "there is no job %s; \"stepmgr list --all\" shows the live and recent ones", job)
	for _, candidate := range candidates {
		switch record, problem := lookUp(ctx, candidate, job); {
		case problem == nil && isOwn(record) && !record.State.Final():
			return candidate, nil
		case problem == nil && (best == nil || outranks(record, bestRecord)):
			best, bestRecord = candidate, record
		case problem != nil && api.CodeOf(problem) != api.NoSuchJob:
			err = problem
		}
	}
	if best != nil {
		return best, nil
	}
	return nil, err
}

func isOwn(record api.Record) bool { return record.UID == uint32(os.Geteuid()) }

func outranks(job, other api.Record) bool {
	switch {
	case isOwn(job) != isOwn(other):
		return isOwn(job)
	case job.State.Final() != other.State.Final():
		return other.State.Final()
	}
	return job.Started.After(other.Started)
}

// create sends a request for a new job, or for a step of the job around us. A
// user's job goes to the system's manager if that takes it, and else to their own.
func create(request func(*client.Client) (api.Result, error)) (*client.Client, api.Result, error) {
	manager := reachable.enclosing()
	if manager == nil {
		if system := reachable.system(); system != nil && listens(system) {
			if result, err := request(system); api.CodeOf(err) != api.MayNotCreate {
				return system, result, err
			}
		}
		manager = reachable.own()
	}
	result, err := request(manager)
	return manager, result, err
}

// listens tells a manager from the socket that a dead one left. Asking first
// matters: once a request is sent, it may not be sent elsewhere.
func listens(manager *client.Client) bool {
	conn, err := net.Dial("unix", manager.Socket)
	if err != nil {
		return !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, syscall.ENOENT)
	}
	conn.Close()
	return true
}

// pause spaces out attempts to reach a manager. It is false if ctx ended.
func pause(ctx context.Context) bool {
	select {
	case <-time.After(time.Second):
		return true
	case <-ctx.Done():
		return false
	}
}
