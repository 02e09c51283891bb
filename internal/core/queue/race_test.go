//go:build race

package queue_test

// The simulator has no goroutines, so the race detector would only slow it down.
const raceDetector = true
