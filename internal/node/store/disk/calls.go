package disk

import (
	"context"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/store/history"
)

// Commit is history.DB.Commit.
func (d *Disk) Commit(ctx context.Context, timeout time.Duration, batch history.Batch) (more bool, err error) {
	request := message{Op: opCommit, Retention: batch.Retention, Now: batch.Now}
	for key, state := range batch.Copies {
		request.CopyKeys, request.items = append(request.CopyKeys, key), append(request.items, state)
	}
	request.items = append(request.items, batch.Records...)
	answer, err := d.call(ctx, writeLane, timeout, request)
	return answer.More, err
}

// Reserve returns a new block of job numbers, above those that are held.
func (d *Disk) Reserve(ctx context.Context, timeout time.Duration, held Numbers) (Numbers, error) {
	answer, err := d.call(ctx, numberLane, timeout, message{Op: opReserve, Numbers: held})
	return answer.Numbers, err
}

// GiveBack frees job numbers that were not used.
func (d *Disk) GiveBack(ctx context.Context, timeout time.Duration, unused Numbers) error {
	_, err := d.call(ctx, numberLane, timeout, message{Op: opGiveBack, Numbers: unused})
	return err
}

func (d *Disk) page(ctx context.Context, l lane, timeout time.Duration, request message) (history.Page, error) {
	answer, err := d.call(ctx, l, timeout, request)
	return history.Page{Items: answer.items, Next: answer.Cursor}, err
}

// Copies is history.DB.Copies.
func (d *Disk) Copies(ctx context.Context, timeout time.Duration, from []byte) (history.Page, error) {
	return d.page(ctx, lookupLane, timeout, message{Op: opCopies, Cursor: from})
}

// ByKey is history.DB.ByKey.
func (d *Disk) ByKey(ctx context.Context, timeout time.Duration, key string) (history.Page, error) {
	return d.page(ctx, lookupLane, timeout, message{Op: opByKey, Key: key})
}

// Job is history.DB.Job.
func (d *Disk) Job(ctx context.Context, timeout time.Duration, id string) (history.Page, error) {
	return d.page(ctx, lookupLane, timeout, message{Op: opJob, Name: id})
}

// Step is history.DB.Step.
func (d *Disk) Step(ctx context.Context, timeout time.Duration, jobKey, name string) (history.Page, error) {
	return d.page(ctx, lookupLane, timeout, message{Op: opStep, Key: jobKey, Name: name})
}

// Steps is history.DB.Steps.
func (d *Disk) Steps(ctx context.Context, timeout time.Duration, jobKey string, after []byte) (history.Page, error) {
	return d.page(ctx, listLane, timeout, message{Op: opSteps, Key: jobKey, Cursor: after})
}

// Scan is history.DB.Scan.
func (d *Disk) Scan(ctx context.Context, timeout time.Duration, filter api.Filter, from []byte) (history.Page, error) {
	// The filter comes from a user. Drop repeated and unknown states, and answer an impossible
	// filter here, so that no filter is expensive for the helper.
	known := slices.DeleteFunc(api.States(), func(state api.State) bool { return !slices.Contains(filter.States, state) })
	if _, _, err := api.SplitID(filter.Job); (filter.Job != "" && err != nil) || (len(filter.States) > 0 && len(known) == 0) {
		return history.Page{}, nil
	}
	filter.States, filter.Since, filter.Until = known, encodable(filter.Since), encodable(filter.Until)
	return d.page(ctx, listLane, timeout, message{Op: opScan, Filter: filter, Cursor: from})
}

// encodable drops a time bound that JSON cannot represent. That only widens the search.
func encodable(bound time.Time) time.Time {
	if _, err := bound.MarshalJSON(); err != nil {
		return time.Time{}
	}
	return bound
}
