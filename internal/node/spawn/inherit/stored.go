package inherit

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

// stored is the part of an Inheritance that is kept until a submitted job starts. It leaves
// out the caller's confinement, which no task inherits and which means nothing after a
// reboot.
type stored struct {
	Whole          *bool                          `json:"whole"`
	GID            *uint32                        `json:"gid"`
	Groups         *[]uint32                      `json:"groups"`
	Umask          *uint32                        `json:"umask"`
	CPUs           *cgroup.CPUSet                 `json:"cpus"`
	Rlimits        *[len(rlimitNames)]unix.Rlimit `json:"rlimits"`
	Nice           *int                           `json:"nice"`
	Policy         *uint32                        `json:"policy"`
	Priority       *uint32                        `json:"priority"`
	IOPriority     *uintptr                       `json:"io_priority"`
	OOMScoreAdj    *string                        `json:"oom_score_adj"`
	TimerSlack     *string                        `json:"timer_slack"`
	CoredumpFilter *string                        `json:"coredump_filter"`
	BoundingSet    *uint64                        `json:"bounding_set"`
	IgnoredSignals *uint64                        `json:"ignored_signals"`
	NoNewPrivs     *bool                          `json:"no_new_privs"`
	NoHugePages    *bool                          `json:"no_huge_pages"`
	Personality    *uint32                        `json:"personality"`
	MemoryPolicy   *hold.MemoryPolicy             `json:"memory_policy"`
}

func (in *Inheritance) stored() *stored {
	return &stored{
		&in.Whole, &in.GID, &in.Groups, &in.Umask, &in.CPUs, &in.rlimits, &in.nice, &in.policy, &in.priority, &in.ioPriority,
		&in.oomScoreAdj, &in.timerSlack, &in.coredumpFilter, &in.boundingSet, &in.ignoredSignals,
		&in.noNewPrivs, &in.noHugePages, &in.personality, &in.memoryPolicy,
	}
}

// MarshalJSON implements json.Marshaler.
func (in Inheritance) MarshalJSON() ([]byte, error) { return json.Marshal(in.stored()) }

// UnmarshalJSON implements json.Unmarshaler.
func (in *Inheritance) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, in.stored()) }

// LostInQueue warns whoever submits a job of the confinement that its tasks will not get.
func (in Inheritance) LostInQueue(ctx context.Context) (warnings []string, err error) {
	self, _, err := proc.Pin(os.Getpid())
	if err != nil {
		return nil, err
	}
	defer self.Close()
	managers, err := Read(ctx, self)
	if escaped := in.confinementMissingFrom(managers); err == nil && len(escaped) > 0 {
		warnings = append(warnings, fmt.Sprintf("a submitted command does not get the caller's %s, and runs with the manager's; use \"stepmgr run --queue\" to keep that confinement", strings.Join(escaped, ", ")))
	}
	return warnings, err
}
