package output

import "slices"

const (
	// A step keeps at most this part of the room, and a user's steps together that one.
	// The room is the free space and what the user's output takes already.
	stepShare, userShare = 10, 2
	// minBoundBytes is what a step or a user may keep however little room there is.
	minBoundBytes = 1 << 20
	// minTailBytes is what each live step keeps, however many its owner has.
	minTailBytes = 64 << 10
	// minChargeBytes is what even an empty file counts as.
	minChargeBytes = 4 << 10
	// maxFinishedFiles bounds each user's inodes, and the memory that lists them.
	maxFinishedFiles = 200_000
)

// within lowers the bounds to shares of the room. The user's bound does not fall below
// what they have kept so far: a disk that something else fills must not cost them that.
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
