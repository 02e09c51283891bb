package legacy

import (
	"testing"

	"github.com/stepmgr/stepmgr/cgroup"
)

func TestHitsAreAttributedOnlyWhereOneLimitCanBeTheCause(t *testing.T) {
	for name, c := range map[string]struct {
		ownLimit            uint64
		ownReached          bool
		wantOwn, wantParent uint64
	}{
		"only the parent has reached its limit": {200, false, 0, 3},
		"both have reached the same limit":      {100, true, 3, 0},
		"both have reached different limits":    {90, true, 0, 0},
	} {
		own, parent := cgroup.OOMLevel{Hits: 3, Limit: &c.ownLimit}, cgroup.OOMLevel{Limit: new(uint64(100))}
		if attributeHits(&own, &parent, c.ownReached); own.Hits != c.wantOwn || parent.Hits != c.wantParent {
			t.Errorf("%s: the group has %d hits, and its parent %d", name, own.Hits, parent.Hits)
		}
	}
}
