//go:build race

package job_test

// The simulator has no goroutines, so the race detector would only slow it down.
const raceDetector = true
