// Package budget counts the memory that a front end holds on behalf of its callers.
package budget

import (
	"errors"
	"sync"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
)

const (
	// The front end holds at most sharesInAll times one user's share.
	sharesInAll = 4
	// The last of those shares is reserved for users who hold at most smallUse bytes, so
	// that a few heavy users cannot lock out all the others.
	smallUse = 1 << 20
)

// A Pool tracks the memory of one front end. Its zero value is ready to use. Root's
// requests are neither counted nor refused.
type Pool struct {
	mu     sync.Mutex
	total  int
	byUser map[uint32]int
}

// A Claim is the memory that one connection or call holds. It is not safe for concurrent use.
type Claim struct {
	pool  *Pool
	uid   uint32
	share int
	held  int
}

// NewClaim returns an empty claim for a user. share is the most bytes that all of that
// user's claims may hold together.
func (p *Pool) NewClaim(uid uint32, share int) *Claim { return &Claim{pool: p, uid: uid, share: share} }

// Held returns the bytes that all users hold.
func (p *Pool) Held() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.total
}

// busy marks a refusal that is temporary, because the request may fit once other claims are released.
type busy struct{ error }

func (b busy) Unwrap() error { return b.error }

// IsBusy reports whether a refused request may fit later.
func IsBusy(err error) bool {
	_, is := errors.AsType[busy](err)
	return is
}

// Grow adds bytes to the claim, or refuses with api.TooMany and adds nothing.
func (c *Claim) Grow(bytes int) error {
	if c.uid == 0 {
		return nil
	}
	p := c.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	ofUser, inAll := p.byUser[c.uid]+bytes, (sharesInAll-1)*c.share
	if ofUser <= smallUse {
		inAll += c.share
	}
	switch {
	case c.held+bytes > c.share:
		return api.Errorf(api.TooMany, "the request would take more than %s of the manager's memory; pass the data in a file, or ask for less", size(c.share))
	case ofUser > c.share:
		return busy{api.Errorf(api.TooMany, "user %d has too many requests in progress or answers unread (%s in all); wait for some to finish", c.uid, size(c.share))}
	case p.total+bytes > inAll:
		return busy{api.Errorf(api.TooMany, "this node's users have too many requests in progress or answers unread (%s in all); try again later", size(inAll))}
	}
	if p.byUser == nil {
		p.byUser = map[uint32]int{}
	}
	p.byUser[c.uid], p.total, c.held = ofUser, p.total+bytes, c.held+bytes
	return nil
}

// Shrink gives back bytes that Grow added.
func (c *Claim) Shrink(bytes int) {
	if c.uid == 0 {
		return
	}
	p := c.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	p.total, c.held = p.total-bytes, c.held-bytes
	if left := p.byUser[c.uid] - bytes; left > 0 {
		p.byUser[c.uid] = left
	} else {
		delete(p.byUser, c.uid)
	}
}

// Release gives back all that the claim holds.
func (c *Claim) Release() { c.Shrink(c.held) }

func size(bytes int) string { return quantity.FormatSize(uint64(bytes)) }
