package users

import (
	"context"
	"sync"
	"time"
)

// LoginPath is the PATH that a login starts with.
const LoginPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// loginLifetime lets a burst of starts share one lookup, and is short enough
// that nobody waits for a change of groups.
const loginLifetime = 2 * time.Second

// A Login is an account with all its groups.
type Login struct {
	Account
	GIDs []uint32
}

// Logins looks up logins. Its zero value is ready, and safe for concurrent use.
type Logins struct {
	mu     sync.Mutex
	recent map[uint32]func() (Login, error)
}

// Lookup finds a user's login. Callers that ask together share the first one's deadline.
func (l *Logins) Lookup(ctx context.Context, uid uint32) (Login, error) {
	l.mu.Lock()
	lookup := l.recent[uid]
	if lookup == nil {
		lookup = sync.OnceValues(func() (login Login, err error) {
			if login.Account, err = LookupUID(ctx, uid); err == nil {
				login.GIDs, err = login.groups(ctx)
			}
			time.AfterFunc(loginLifetime, func() { l.forget(uid) })
			return login, err
		})
		if l.recent == nil {
			l.recent = map[uint32]func() (Login, error){}
		}
		l.recent[uid] = lookup
	}
	l.mu.Unlock()
	return lookup()
}

func (l *Logins) forget(uid uint32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.recent, uid)
}
