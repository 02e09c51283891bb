package output

import "slices"

const (
	// One step keeps at most 1/stepShare of the room, and all of a user's steps at most
	// 1/userShare. The room is the free space plus what the user's output already takes.
	stepShare, userShare = 10, 2
	// minBoundBytes is what a step or a user may keep however little room there is.
	minBoundBytes = 1 << 20
	// minTailBytes is what each live step keeps, however many its owner has.
	minTailBytes = 64 << 10
	// minChargeBytes is what even an empty file counts as.
	minChargeBytes = 4 << 10
	// maxFinishedFiles bounds the number of each user's files, and so the memory for their
	// list.
	maxFinishedFiles = 200_000
)

// within lowers the bounds to their shares of the room. The user's bound does not fall below
// what the user has kept so far, so that no output is deleted because something else fills the
// disk.
func (b Bounds) within(room, keptSoFar int64) (step, user int64) {
	step = min(int64(min(b.StepBytes, unlimited)), max(room/stepShare, minBoundBytes))
	user = min(int64(min(b.UserBytes, unlimited)), max(room/userShare, minBoundBytes, keptSoFar))
	return step, user
}

// fairBound returns the size to which the largest files must be cut for all to fit in total.
func fairBound(sizes []int64, total int64) int64 {
	for i, size := range slices.Sorted(slices.Values(sizes)) {
		if share := total / int64(len(sizes)-i); size > share {
			return max(share, minTailBytes)
		}
		total -= size
	}
	return unlimited
}
