package output

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
)

const (
	// These set the pause between two passes. It shrinks with the free space, so that even the
	// fastest writer cannot fill much of that space during one pause.
	minPause, maxPause  = 2 * time.Millisecond, 100 * time.Millisecond
	freeBytesPerPauseMS = 40 << 20
	// floodPause is the longest pause after a file has outgrown its bound by far.
	floodPause = 10 * time.Millisecond
	// pollEvery is the time between passes if inotify is not available. recheckEvery is the
	// time between passes that catch the writes which inotify does not report, such as those
	// through mmap or from another node.
	pollEvery, recheckEvery = 250 * time.Millisecond, 30 * time.Second
	// With many live files, the time between rechecks is recheckShare for each file instead,
	// but at most slowestRecheck.
	recheckShare, slowestRecheck = 250 * time.Millisecond, 5 * time.Minute
	// ageCheckEvery bounds a wait for a file's expiry, since the wall clock can jump.
	ageCheckEvery = time.Hour
	// deletionsPerPass keeps a long backlog of deletions from delaying the next trim.
	deletionsPerPass = 256
)

// A user keeps one user's files within the bounds. A pass that follows a write costs one stat
// for each live file. Finished files cost nothing until they are deleted.
type user struct {
	keeper *Keeper
	dir    string
	// written is signalled by the inotify watch on dir, and wake by all other changes.
	wake, written chan struct{}

	// mu is also held while a file is deleted, so that a new start cannot lose its file.
	mu    sync.Mutex
	live  map[string]uint64 // serials by key
	ended []File
	// found is the result of the directory's scan, until a pass takes it.
	found *[]finishedFile

	// Only the goroutine of run uses the fields below.
	finished finishedFiles
	// keptBytes is the space that all files took after the last pass.
	keptBytes int64
	// sizes caches the sizes of the live files. The cache is valid until a write, or until
	// staleAt.
	sizes   map[string]int64
	staleAt time.Time
}

func newUser(k *Keeper, dir string) *user {
	return &user{keeper: k, dir: dir, wake: make(chan struct{}, 1), written: make(chan struct{}, 1), live: map[string]uint64{}, sizes: map[string]int64{}}
}

func (u *user) wakeUp() { cgroup.Notify(u.wake) }

func (u *user) path(key string) string { return filepath.Join(u.dir, key) }

func (u *user) add(file File) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.live[file.Key] = max(u.live[file.Key], file.Serial)
	u.wakeUp()
}

func (u *user) end(file File) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if serial, live := u.live[file.Key]; live && serial == file.Serial {
		delete(u.live, file.Key)
		u.ended = append(u.ended, file)
		u.wakeUp()
	}
}

func (u *user) run() {
	select {
	case <-u.keeper.begun:
	case <-u.keeper.closed:
		return
	}
	u.keeper.running.Go(func() {
		found, err := scan(u.dir)
		u.keeper.report(err)
		u.mu.Lock()
		defer u.mu.Unlock()
		u.found = &found
		u.wakeUp()
	})
	for {
		pause, next := u.applyBounds()
		select {
		case <-time.After(pause):
		case <-u.keeper.closed:
			return
		}
		select {
		case <-u.wake:
		case <-u.written:
			u.staleAt = time.Time{}
		case <-time.After(next):
		case <-u.keeper.closed:
			return
		}
	}
}

// applyBounds makes one pass, in which it trims and deletes files. It returns the least and the
// most time until the next pass.
func (u *user) applyBounds() (pause, next time.Duration) {
	began, bounds := time.Now(), *u.keeper.bounds.Load()
	u.watch(began)
	live, ended := u.takeChanges()
	sizes, taken := u.sizesOf(live, ended), int64(0)
	for _, size := range sizes {
		taken += size
	}
	free := int64(unlimited)
	if disk := new(unix.Statfs_t); unix.Statfs(u.dir, disk) == nil {
		free = freeBytes(*disk)
	}
	// Pause for longer after a slow pass, so that thousands of live files take only a part of
	// one CPU.
	pause = max(pauseFor(free), min(4*time.Since(began), time.Second))

	stepBound, userBound := bounds.within(free+taken+u.finished.bytes, u.keptBytes)
	liveBytes, flood := u.trimLive(live, sizes[:len(live)], stepBound, userBound)
	if flood {
		pause = min(pause, floodPause)
	}
	for i, key := range ended {
		u.finish(key, sizes[len(live)+i], min(stepBound, userBound))
	}

	next = u.deleteOldest(userBound-liveBytes, bounds.MaxAge)
	u.keptBytes = min(liveBytes+u.finished.bytes, userBound)
	if len(live) > 0 {
		next = min(next, max(time.Until(u.staleAt), pollEvery))
	}
	return pause, next
}

// watch drops the cached sizes if they may have changed, and arms the watch for the next write.
// It must be called before the sizes are read, so that no write is missed.
func (u *user) watch(now time.Time) {
	select {
	case <-u.written:
		u.staleAt = time.Time{}
	default:
	}
	if now.After(u.staleAt) {
		u.staleAt = now.Add(min(max(recheckEvery, time.Duration(len(u.sizes))*recheckShare), slowestRecheck))
		clear(u.sizes)
	}
	if !u.keeper.writes.Watch(u.dir, u.written) {
		clear(u.sizes)
		u.staleAt = time.Time{}
	}
}

// sizesOf returns the sizes of the live files, and then those of the ended ones.
func (u *user) sizesOf(live, ended []string) []int64 {
	sizes := make([]int64, 0, len(live)+len(ended))
	for _, key := range live {
		size, known := u.sizes[key]
		if !known {
			size = u.size(key)
			u.sizes[key] = size
		}
		sizes = append(sizes, size)
	}
	for _, key := range ended {
		sizes = append(sizes, u.size(key))
	}
	return sizes
}

func pauseFor(free int64) time.Duration {
	return max(time.Duration(min(free/freeBytesPerPauseMS, maxPause.Milliseconds()))*time.Millisecond, minPause)
}

// trimLive returns what the live files keep, and whether one had outgrown its bound by far.
func (u *user) trimLive(keys []string, sizes []int64, stepBound, userBound int64) (kept int64, flood bool) {
	capped := make([]int64, len(sizes))
	for i, size := range sizes {
		capped[i] = min(size, stepBound)
	}
	bound := min(stepBound, fairBound(capped, userBound))
	for i, key := range keys {
		// Allow some slack, so that a slow writer's file is not trimmed after every line.
		if sizes[i] > bound+bound/16 {
			u.keeper.report(trim(u.path(key), bound, false))
			delete(u.sizes, key)
		}
		kept, flood = kept+min(sizes[i], bound), flood || sizes[i] > 2*bound
	}
	return kept, flood
}

// takeChanges returns the keys of the live files, and of those that have ended since the last
// pass. It also removes the files of failed starts, and adds the scan's result to the finished
// files.
func (u *user) takeChanges() (live, ended []string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, file := range u.ended {
		if delete(u.sizes, file.Key); file.NeverRan {
			u.removeUnlessLive(file.Key)
		} else {
			ended = append(ended, file.Key)
		}
	}
	live, u.ended = slices.Collect(maps.Keys(u.live)), nil
	if u.found != nil {
		before := u.finished.bytes
		u.finished.addFound(*u.found, slices.Concat(live, ended))
		u.keptBytes, u.found = u.keptBytes+u.finished.bytes-before, nil
	}
	return live, ended
}

// removeUnlessLive needs u.mu held.
func (u *user) removeUnlessLive(key string) {
	if _, live := u.live[key]; !live {
		u.keeper.report(os.Remove(u.path(key)))
	}
}

// size is 0 for a file that has gone.
func (u *user) size(key string) int64 {
	var stat unix.Stat_t
	if unix.Lstat(u.path(key), &stat) != nil {
		return 0
	}
	return allocated(&stat)
}

// finish trims a file for the last time, and dates it so that later managers know its age.
func (u *user) finish(key string, size, bound int64) {
	if size > bound {
		u.keeper.report(trim(u.path(key), bound, true))
		size = u.size(key)
	}
	now := time.Now()
	u.keeper.report(os.Chtimes(u.path(key), time.Time{}, now))
	// A trimmed file can exceed the bound by a block or two, which must not get it deleted.
	u.finished.add(finishedFile{key, min(size, bound), now.UnixNano()})
}

// deleteOldest deletes finished files until the rest is small and young enough, and
// returns the time until it has more to do.
func (u *user) deleteOldest(room int64, maxAge time.Duration) time.Duration {
	for range deletionsPerPass {
		oldest, known := u.finished.oldest()
		if !known {
			return ageCheckEvery
		}
		left := maxAge - time.Since(time.Unix(0, oldest.endedNanos))
		if left > 0 && u.finished.bytes <= room && len(u.finished.files) <= maxFinishedFiles {
			return min(left, ageCheckEvery)
		}
		u.finished.dropOldest()
		u.mu.Lock()
		u.removeUnlessLive(oldest.key)
		u.mu.Unlock()
	}
	return 0
}
