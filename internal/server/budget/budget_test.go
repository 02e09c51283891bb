package budget

import (
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

const share = 8 << 20

func TestAUserHoldsOneShare(t *testing.T) {
	var pool Pool
	first, second := pool.NewClaim(1, share), pool.NewClaim(1, share)
	if err := first.Grow(share + 1); api.CodeOf(err) != api.TooMany || IsBusy(err) {
		t.Errorf("what can never fit: %v", err)
	}
	if err := first.Grow(share); err != nil {
		t.Fatal(err)
	}
	if err := second.Grow(1); api.CodeOf(err) != api.TooMany || !IsBusy(err) {
		t.Errorf("beyond the share: %v", err)
	}
	first.Shrink(1)
	if err := second.Grow(1); err != nil {
		t.Errorf("after a byte came back: %v", err)
	}
	first.Release()
	second.Release()
	if pool.Held() != 0 || len(pool.byUser) != 0 {
		t.Errorf("%d bytes are left, of %v", pool.Held(), pool.byUser)
	}
}

func TestAFullPoolServesSmallUsersAndThenOnlyRoot(t *testing.T) {
	var pool Pool
	uid := uint32(0)
	admitted := func(bytes int) (users int) {
		for uid++; pool.NewClaim(uid, share).Grow(bytes) == nil; uid++ {
			users++
		}
		return users
	}
	if greedy, small := admitted(share), admitted(smallUse); greedy != 3 || small != 8 || pool.Held() != 4*share {
		t.Errorf("%d greedy and %d small users hold %d bytes", greedy, small, pool.Held())
	}
	if err := pool.NewClaim(0, share).Grow(10 * share); err != nil {
		t.Errorf("root: %v", err)
	}
}
