//go:build !amd64 && !arm64

package evidence

// architectureCalls adds no calls on other architectures. There, the remaining calls get
// their names from the kernel stack.
func architectureCalls() map[int]call { return nil }
