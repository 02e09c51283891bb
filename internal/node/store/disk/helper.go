package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/node/rest"
	"github.com/stepmgr/stepmgr/internal/node/store/history"
)

// HelperName is what ps calls the helper.
const HelperName = "stepmgr-disk"

// The helper is the manager's own binary, started with these variables. It has one socket for
// each lane, beginning at firstLaneFD.
const (
	stateVariable = "_STEPMGR_DISK"
	lockVariable  = "_STEPMGR_DISK_LOCK"
	// damageVariable says why the history must be rebuilt before it is opened.
	damageVariable = "_STEPMGR_DISK_DAMAGE"
	firstLaneFD    = 3
)

// rebuildPause spaces out attempts to rebuild the history, as on a full disk.
const rebuildPause = 10 * time.Second

func init() {
	// Become a helper only if there are no arguments. PAM runs "stepmgr pam" as root, with an
	// environment that a user may have chosen.
	if len(os.Args) != 1 {
		return
	} else if dir := os.Getenv(stateVariable); dir != "" {
		h := &helper{dir: dir, damage: os.Getenv(damageVariable)}
		fmt.Fprintln(os.Stderr, runHelper(HelperName, os.Getenv(lockVariable), laneCount, h.answer))
		os.Exit(1)
	} else if dir := os.Getenv(outputVariable); dir != "" {
		fmt.Fprintln(os.Stderr, runOutputHelper(dir, os.Getenv(lockVariable)))
		os.Exit(1)
	}
}

type helper struct {
	dir string

	mu         sync.Mutex
	db         *history.DB
	damage     string
	rebuildErr error
	rebuildAt  time.Time
}

// runHelper serves the lanes until one fails, as they do when the manager has gone.
func runHelper(name, lockPath string, lanes lane, respond func(message) (message, error)) error {
	_ = os.WriteFile("/proc/self/comm", []byte(name), 0) // Only ps cares.
	// Do not inherit the manager's protection from the OOM killer, since the helper is easily
	// replaced.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("0"), 0)
	debug.SetMaxStack(16 << 20)
	if err := waitForPredecessor(lockPath); err != nil {
		return fmt.Errorf("lock %s: %w", lockPath, err)
	}
	go rest.TendHeap(context.Background(), rest.After)
	failed := make(chan error)
	for l := range lanes {
		go func() { failed <- serve(os.NewFile(uintptr(firstLaneFD+l), "lane"), respond) }()
	}
	return <-failed
}

// waitForPredecessor takes a lock in the runtime directory for the life of the
// process. A helper that hangs in the kernel outlives SIGKILL, and keeps the lock.
// Its successor waits here, where it can be killed, so hung helpers never pile up
// and a late write never overtakes a newer one.
func waitForPredecessor(lockPath string) error {
	fd, err := unix.Open(lockPath, unix.O_RDWR|unix.O_CREAT|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	for {
		if err := unix.Flock(fd, unix.LOCK_EX); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func serve(socket *os.File, respond func(message) (message, error)) error {
	conn, err := net.FileConn(socket)
	socket.Close()
	for err == nil {
		var request message
		if request, err = receive(conn); err != nil {
			break
		}
		answer, problem := respond(request)
		if problem != nil {
			answer.Error = problem.Error()
		}
		err = send(conn, answer)
	}
	return err
}

func (h *helper) answer(r message) (answer message, err error) {
	switch r.Op {
	case opReserve:
		answer.Numbers, err = reserve(h.dir, r.Numbers)
		return answer, err
	case opGiveBack:
		return answer, giveBack(h.dir, r.Numbers)
	case opWriteSpool, opReadSpool, opListSpool:
		return answerSpool(filepath.Join(h.dir, SpoolDir), r)
	}
	db, notice, err := h.open()
	if answer.Notice = notice; err != nil {
		return answer, err
	}
	var page history.Page
	switch r.Op {
	case opCommit:
		batch := history.Batch{Copies: map[string][]byte{}, Records: r.items[len(r.CopyKeys):], Retention: r.Retention, Now: r.Now}
		for i, key := range r.CopyKeys {
			batch.Copies[key] = r.items[i]
		}
		answer.More, err = db.Commit(batch)
	case opCopies:
		page, err = db.Copies(r.Cursor)
	case opByKey:
		page, err = db.ByKey(r.Key)
	case opJob:
		page, err = db.Job(r.Name)
	case opStep:
		page, err = db.Step(r.Key, r.Name)
	case opSteps:
		page, err = db.Steps(r.Key, r.Cursor)
	case opScan:
		page, err = db.Scan(r.Filter, r.Cursor)
	}
	answer.items, answer.Cursor = page.Items, page.Next
	return answer, err
}

// open opens the history when it is first needed, and tries again after trouble.
func (h *helper) open() (db *history.DB, notice string, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.db != nil {
		return h.db, "", nil
	}
	if err := os.MkdirAll(h.dir, 0o700); err != nil {
		return nil, "", err
	}
	path := filepath.Join(h.dir, history.FileName)
	if h.damage == "" {
		if h.db, err = history.Open(path); !errors.Is(err, history.ErrDamaged) {
			return h.db, "", err
		}
		h.damage = err.Error()
	}
	if time.Now().Before(h.rebuildAt) {
		return nil, "", h.rebuildErr
	}
	saved, kept, err := history.Rebuild(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		h.rebuildErr, h.rebuildAt = fmt.Errorf("%s %s, and cannot be rebuilt: %w", path, h.damage, err), time.Now().Add(rebuildPause)
		return nil, "", h.rebuildErr
	} else if err == nil {
		notice = fmt.Sprintf("%s %s; it is kept as %s, and a new history has the %d records that could be read", path, h.damage, kept, saved)
	}
	h.damage = ""
	if h.db, err = history.Open(path); err == nil && kept != "" {
		h.db.RescueCopies(kept)
	}
	return h.db, notice, err
}
