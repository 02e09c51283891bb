package users

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// LoginPath is the PATH that a login starts with.
const LoginPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

const (
	// loginLifetime is how long the result of a lookup is reused. It lets a burst of
	// starts share one lookup, and is short enough that a change of groups takes effect
	// promptly.
	loginLifetime = 2 * time.Second
	// New callers join a running lookup only during its first joinWithin. After that they
	// start a new one, because the old one may hang although the name service has
	// recovered.
	joinWithin = 5 * time.Second
)

// A Login is an account with all its groups.
type Login struct {
	Account
	GIDs []uint32
}

// Logins looks up logins. Its zero value is ready to use, and it is safe for concurrent use.
type Logins struct {
	mu     sync.Mutex
	recent map[uint32]*sharedLookup
}

// A sharedLookup runs for as long as any caller waits for it.
type sharedLookup struct {
	waiters int // guarded by Logins.mu
	cancel  context.CancelFunc

	done  chan struct{} // closed once login and err are set
	login Login
	err   error
}

// Lookup finds a user's login. Callers that ask together share one lookup, and
// each waits for it as long as its own ctx allows.
func (l *Logins) Lookup(ctx context.Context, uid uint32) (Login, error) {
	lookup := l.join(uid)
	defer l.leave(uid, lookup)
	select {
	case <-lookup.done:
		return lookup.login, lookup.err
	case <-ctx.Done():
		return Login{}, fmt.Errorf("user \"%d\": the user database did not answer; check the name service: %w", uid, ctx.Err())
	}
}

func (l *Logins) join(uid uint32) *sharedLookup {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.recent == nil {
		l.recent = map[uint32]*sharedLookup{}
	}
	if l.recent[uid] == nil {
		l.recent[uid] = l.start(uid)
	}
	l.recent[uid].waiters++
	return l.recent[uid]
}

func (l *Logins) start(uid uint32) *sharedLookup {
	ctx, cancel := context.WithCancel(context.Background())
	lookup := &sharedLookup{cancel: cancel, done: make(chan struct{})}
	expiry := time.AfterFunc(joinWithin, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.forget(uid, lookup)
	})
	go func() {
		defer cancel()
		if lookup.login.Account, lookup.err = LookupUID(ctx, uid); lookup.err == nil {
			lookup.login.GIDs, lookup.err = lookup.login.groups(ctx)
		}
		expiry.Reset(loginLifetime)
		close(lookup.done)
	}()
	return lookup
}

// leave removes a waiter, and cancels the lookup if that was the last one.
func (l *Logins) leave(uid uint32, lookup *sharedLookup) {
	l.mu.Lock()
	defer l.mu.Unlock()
	lookup.waiters--
	select {
	case <-lookup.done:
	default:
		if lookup.waiters == 0 {
			lookup.cancel()
			l.forget(uid, lookup)
		}
	}
}

// forget keeps new callers from using a lookup. l.mu must be held.
func (l *Logins) forget(uid uint32, lookup *sharedLookup) {
	if l.recent[uid] == lookup {
		delete(l.recent, uid)
	}
}
