package placement

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/migrate"
)

// ErrNotMade marks a failure of systemd to make cgroups. systemd never reports the cause to
// its caller.
var ErrNotMade = errors.New("systemd's journal has the details")

// A shortage describes a cgroup that is nearly at its memory limit. The kernel charges each
// new cgroup to its parent, so there may be no room for another cgroup below it.
type shortage struct {
	path        string
	held, limit uint64
}

// nearlyFull allows for the kernel's own use of a memory limit. Page tables and indexes take
// a fraction of the limit, and each cgroup takes some memory for every CPU.
func nearlyFull(held, limit uint64) bool {
	const cgroups = 2 << 20
	return held > limit/2 && held+limit/64+cgroups > limit
}

// findShortage finds the innermost shortage at or above a location.
func (t Tree) findShortage(at migrate.Location) (shortage, bool) {
	for range strings.Count(at.Path(), "/") + 1 {
		group := t.Node.Group(at)
		if limit := group.MemoryLimit(); limit != nil {
			if held := group.HeldMemory(); held != nil && nearlyFull(*held, *limit) {
				return shortage{at.Path(), *held, *limit}, true
			}
		}
		at = at.Parent()
	}
	return shortage{}, false
}

// RefuseIfFull returns an error if there is no memory left for a new site's cgroups. It
// checks payer, the cgroup that is charged for them, and its ancestors.
func (t Tree) RefuseIfFull(site Site, payer migrate.Location, job string) error {
	if s, found := t.findShortage(payer); found {
		return s.refusal(site, job)
	}
	return nil
}

// BlameMemory explains a failure to open a site, if a lack of memory caused it.
func (t Tree) BlameMemory(site Site, payer migrate.Location, job string, err error) error {
	certain := errors.Is(err, unix.ENOMEM)
	if !certain && !errors.Is(err, ErrNotMade) {
		return err
	}
	if refusal := t.RefuseIfFull(site, payer, job); refusal != nil {
		return refusal
	} else if certain {
		return api.Errorf(api.NoMemory, "%v; cgroups count against the memory of their job and of all above it, so give the job more with --mem, or run less on the node", err)
	}
	return err
}

func (s shortage) refusal(site Site, job string) error {
	who, raise := "the cgroup "+s.path+", above the job,", "raise that limit"
	if s.path == site.Job.Path() {
		who, raise = "job "+job, fmt.Sprintf("raise the limit with \"stepmgr update %s --mem\"", job)
	}
	return api.Errorf(api.NoMemory, "%s has no memory left for a step's cgroups: it holds %s of its %s, counting files in /dev/shm and other tmpfs; remove such files, end a step, or %s",
		who, quantity.FormatSize(s.held), quantity.FormatSize(s.limit), raise)
}
