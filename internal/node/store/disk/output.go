package disk

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/node/output"
)

// OutputHelperName is what ps calls the helper for kept output. It is separate from the
// history's helper, because a helper that hangs keeps its successor from working. With a single
// helper, a hung output disk would stop the history at the next restart.
const OutputHelperName = "stepmgr-output"

// outputVariable takes the place of stateVariable for that helper.
const outputVariable = "_STEPMGR_OUTPUT"

// outputLane is that helper's only lane, so its requests keep their order.
const outputLane lane = 0

// An OutputChange is a request to the keeper of the output.
type OutputChange struct {
	Bounds output.Bounds
	// Begin says that Live has the files of all live steps.
	Begin       bool
	Live, Ended []output.File
	Create      *output.File
}

// An Output gives the manager access to its directory of kept output. It is safe for concurrent
// use.
type Output struct{ disk *Disk }

// NewOutput returns an Output, which starts its helper when first needed.
func NewOutput(p paths.Paths, replaceAfter time.Duration, log *slog.Logger) Output {
	return Output{newDisk(role{OutputHelperName, outputVariable, p.Output, filepath.Join(p.Runtime, "output.lock"), outputLane + 1}, replaceAfter, log)}
}

// Change sends a change to the helper. begun is false if the helper is new, and has not yet
// been told which steps are live.
func (o Output) Change(ctx context.Context, timeout time.Duration, change OutputChange) (begun bool, err error) {
	answer, err := o.disk.call(ctx, outputLane, timeout, message{Output: &change})
	return answer.Begun, err
}

// Lost returns a channel that is closed once the present helper has ended.
func (o Output) Lost() <-chan struct{} {
	o.disk.mu.Lock()
	defer o.disk.mu.Unlock()
	if o.disk.helper == nil {
		lost := make(chan struct{})
		close(lost)
		return lost
	}
	return o.disk.helper.ended
}

// Close ends the helper.
func (o Output) Close() { o.disk.Close() }

func runOutputHelper(dir, lockPath string) error {
	unix.Umask(0o022) // Users must be able to pass through the directories.
	keeper := output.NewKeeper(dir)
	return runHelper(OutputHelperName, lockPath, outputLane+1, func(request message) (message, error) {
		return answerOutput(keeper, request.Output)
	})
}

func answerOutput(keeper *output.Keeper, change *OutputChange) (answer message, err error) {
	if change == nil {
		return answer, errors.New("the request is not about kept output")
	}
	if keeper.SetBounds(change.Bounds); change.Begin {
		keeper.Begin(change.Live)
	}
	for _, file := range change.Ended {
		keeper.End(file)
	}
	if change.Create != nil {
		err = keeper.Create(*change.Create)
	}
	if problem := keeper.Problem(); problem != nil {
		answer.Notice = "cannot bound the kept output: " + problem.Error()
	}
	answer.Begun = keeper.Begun()
	return answer, err
}
