//go:build !amd64 && !arm64

package evidence

// architectureCalls leaves the remaining calls to be named from the kernel stack.
func architectureCalls() map[int]call { return nil }
