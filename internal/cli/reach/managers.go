// Package reach finds the managers that a command talks to, and sends new work to the right one.
package reach

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/internal/node/store"
	"github.com/stepmgr/stepmgr/internal/node/store/disk"
	"github.com/stepmgr/stepmgr/internal/server/ondemand"
	"github.com/stepmgr/stepmgr/migrate"
)

// startTimeout allows for a manager that another client is starting, or that is just
// exiting.
const startTimeout = 45 * time.Second

// A Directory knows where the managers are.
type Directory interface {
	// Own returns the caller's own manager, which for root is the system's.
	Own() *client.Client
	// OwnMayHave reports whether the caller's own manager may have what is needed. If not,
	// there is no reason to start that manager.
	OwnMayHave(Need) bool
	// System returns the system's manager to an ordinary user, who cannot start
	// it. It is nil if there is none.
	System() *client.Client
	// Enclosing returns the manager of the job that this process is in, or nil.
	Enclosing() *client.Client
	// InSlurmJob reports whether an ordinary user's process is inside a job of Slurm's
	// own, and if so, whether that user's own manager could make cgroups there.
	InSlurmJob() (inside, ownWorks bool)
}

// Node is the directory of this machine. It is replaced by tests, which must never find a real manager.
var Node Directory = thisNode{}

type thisNode struct{}

func (thisNode) Own() *client.Client {
	p := paths.Own()
	if p.System && ondemand.ServiceInstalled() {
		return client.System()
	}
	return &client.Client{
		Socket:       p.Socket(),
		Patience:     startTimeout,
		StartManager: func(ctx context.Context) error { return ondemand.Start(ctx, p) },
	}
}

func (thisNode) System() *client.Client {
	if _, err := os.Stat(client.SystemSocket); err != nil || os.Geteuid() == 0 {
		return nil
	}
	return client.System()
}

func (thisNode) Enclosing() *client.Client {
	if os.Geteuid() == 0 {
		return nil // Root's jobs are all in the system's manager.
	}
	at, _ := migrate.Locate(os.Getpid())
	job := placement.Enclosing(at)
	switch {
	case job.Slice == "":
		return nil
	case strings.Contains(job.Path, "/user@"), !paths.System().HasSystemd() && store.HasLiveSteps(paths.Own()):
		return Node.Own()
	}
	return Node.System()
}

func (n thisNode) OwnMayHave(wanted Need) bool {
	p := paths.Own()
	_, errSocket := os.Stat(p.Socket())
	if errSocket == nil || store.HasLiveSteps(p) || (p.System && ondemand.ServiceInstalled()) || hasQueue(p) {
		return true
	} else if wanted == LiveSteps {
		return false
	}
	// If the disk does not answer, a manager would report that. But a question about a live
	// job in another manager must not wait for such a report.
	has, known := store.HasHistory(p)
	return has || (!known && (wanted == PastSteps || n.System() == nil))
}

// queueCheckTimeout is short, because a disk that hangs must not hold up a list of other
// jobs.
const queueCheckTimeout = 500 * time.Millisecond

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
	case <-time.After(queueCheckTimeout):
		return false
	}
}

// A Need is what a command wants from the managers that it asks.
type Need int

// The needs.
const (
	LiveSteps Need = iota
	PastSteps
	// OneJob is a job that may be live or finished.
	OneJob
)

// Managers lists the managers that may have what is needed, in the order in which to search
// them for an id.
func Managers(wanted Need) []*client.Client {
	if enclosing := Node.Enclosing(); enclosing != nil {
		return []*client.Client{enclosing}
	}
	return AllManagers(wanted)
}

// AllManagers is like Managers, but inside a job it is not limited to that job's manager.
func AllManagers(wanted Need) (found []*client.Client) {
	if Node.OwnMayHave(wanted) {
		found = append(found, Node.Own())
	}
	if system := Node.System(); system != nil {
		found = append(found, system)
	}
	return found
}

// NodeManager returns the manager that knows best what the node has, which is the system's if there is one.
func NodeManager() *client.Client {
	if system := Node.System(); system != nil && listens(system) {
		return system
	}
	return Node.Own()
}

// listens reports whether a manager is behind a socket, which a dead manager may have left.
// This must be checked first, because a request that has been sent must not be sent to
// another manager.
func listens(manager *client.Client) bool {
	conn, err := net.Dial("unix", manager.Socket)
	if err != nil {
		return !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, syscall.ENOENT)
	}
	conn.Close()
	return true
}

// Pause spaces out attempts to reach a manager. It is false if ctx ended.
func Pause(ctx context.Context) bool {
	select {
	case <-time.After(time.Second):
		return true
	case <-ctx.Done():
		return false
	}
}
