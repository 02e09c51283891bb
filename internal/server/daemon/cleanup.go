package daemon

import (
	"errors"

	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/node/escape"
	"github.com/stepmgr/stepmgr/internal/node/jobsonly"
	"github.com/stepmgr/stepmgr/migrate"
)

// CleanUp removes the eBPF programs and device restrictions that the system's manager leaves in
// the kernel on purpose. It touches no job. Call it only after the manager has stopped, since a
// running manager would set them up again.
func CleanUp() error {
	p := paths.Own()
	if !p.System {
		return errors.New("only the system's manager leaves anything to clean up; run this as root")
	}
	layout, err := migrate.Detect()
	if err != nil {
		return err
	}
	// One failure does not keep the rest from being undone.
	return errors.Join(jobsonly.Remove(p, layout), escape.Unpin())
}
