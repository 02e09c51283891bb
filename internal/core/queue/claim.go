package queue

import (
	"cmp"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/resources"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// request fills in a job's limits from the current configuration.
func (q *Queue) request(s *Submission, asked Limits) (resources.Request, error) {
	if s.isStep() {
		return s.Attached.Request, nil
	}
	policy, known := q.Policies[s.Owner]
	if !known {
		return resources.Request{}, api.Errorf(api.Failed, "the node or the user database cannot be read at present; the manager's log tells why")
	}
	return resources.NewRequest(asked.Get(), resources.NewJob, s.Owner == 0, policy, q.Node)
}

// claim returns what one job of a submission would ask of the ledger if it started now.
func (q *Queue) claim(now time.Duration, s *Submission, index int, terms Terms) (resources.Claim, error) {
	request, err := q.request(s, terms.Limits)
	if err != nil {
		return resources.Claim{}, err
	}
	request.Queued = true
	key, attached := s.stepKey(index, terms.Attempt), cmp.Or(s.Attached, new(Attached))
	h := resources.Holding{
		Key: key, JobKey: cmp.Or(attached.JobKey, key), Name: s.jobID(index), Owner: s.Owner, Requester: s.Owner, Began: now,
		Limits: limits.Merge(api.Limits{}, request.Limits), Booking: request.Book(resources.Booking{Parent: attached.Parent}), Promised: true,
		InSlurm: request.Node.InSlurm,
	}
	if h.Limits.TimeUSec != nil {
		h.EndsBy = now + quantity.Duration(h.Limits.TimeUSec) + quantity.Duration(cmp.Or(h.Limits.GraceUSec, attached.JobGraceUSec))
	}
	return resources.Claim{Holding: h, Request: request}, nil
}

// CheckFit refuses limits with which a job of a submission could never start.
func (q *Queue) CheckFit(s *Submission, asked Limits) error {
	claim, err := q.claim(0, s, 0, Terms{Limits: asked})
	if err != nil {
		return err
	} else if s.isStep() && !q.ledger.Has(claim.JobKey) {
		return errJobGone
	} else if !s.isStep() {
		err = limits.Consistent(limits.Effective(claim.Limits, claim.Limits), max(1, s.Tasks))
	}
	return cmp.Or(err, q.ledger.CheckFit(claim))
}

var errJobGone = api.Errorf(api.WrongState, "its job has ended; start another job")
