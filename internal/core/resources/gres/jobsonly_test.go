package gres

import (
	"slices"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
)

func TestJobsOnlyFilesAreThoseOfTheirEntriesAlone(t *testing.T) {
	pool := Survey([]Entry{
		{Name: "fpga", Files: []string{"/dev/null", "/dev/absent"}, JobsOnly: true},
		{Name: "fpga", Files: []string{"/dev/zero"}},
		{Name: "gpu", Detect: true, Match: "amd", JobsOnly: true},
		{Name: "gpu", Detect: true},
	}, cgroup.StatDevice,
		Card{Vendor: api.NVIDIA, Path: "/dev/random"},
		Card{Vendor: api.AMD, Path: "/dev/full", OtherPaths: []string{"/dev/urandom"}})
	if want := []string{"/dev/null", "/dev/absent", "/dev/full"}; !slices.Equal(pool.JobsOnlyFiles, want) {
		t.Errorf("want %v, have %v", want, pool.JobsOnlyFiles)
	}
}
