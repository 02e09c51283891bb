package placement

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strconv"

	"github.com/stepmgr/stepmgr/cgroup"
)

// CapMemory limits all jobs together, through the slice above a job's open site.
// A nil cap lifts an earlier one, and leaves alone a limit that an administrator
// has put on the slice.
func (p *Placer) CapMemory(ctx context.Context, site Site, bytes *uint64) error {
	if !site.Systemd {
		return nil
	}
	p.capping.Lock()
	defer p.capping.Unlock()
	noted, err := os.ReadFile(p.CapFile)
	if bytes == nil {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err := p.Systemd.SetMemoryMax(ctx, TopSlice, nil); err != nil {
			return err
		}
		return os.Remove(p.CapFile)
	}
	top, limits, wanted := p.Node.Group(site.Job.Parent()), cgroup.Limits{Memory: bytes}, strconv.FormatUint(*bytes, 10)
	if string(noted) == wanted && top.Confirm(cgroup.Memory, limits) == nil {
		return nil
	}
	// The note comes first, so that the cap can be lifted whenever we are killed.
	if err := os.WriteFile(p.CapFile, nil, 0o644); err != nil {
		return err
	}
	if err := p.Systemd.SetMemoryMax(ctx, TopSlice, bytes); err != nil {
		return err
	}
	return errors.Join(os.WriteFile(p.CapFile, []byte(wanted), 0o644), top.Confirm(cgroup.Memory, limits))
}
