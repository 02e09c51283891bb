package reach

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/node/store/disk"
)

func TestAQueueOnDiskIsNoticed(t *testing.T) {
	p := paths.Paths{State: t.TempDir()}
	spool := filepath.Join(p.State, disk.SpoolDir)
	if err := os.Mkdir(spool, 0o700); err != nil || hasQueue(p) {
		t.Errorf("an empty directory counts as a queue, or cannot be made: %v", err)
	}
	if err := os.WriteFile(filepath.Join(spool, "u1.json"), nil, 0o600); err != nil || !hasQueue(p) {
		t.Errorf("the queue goes unnoticed, or cannot be made: %v", err)
	}
}
