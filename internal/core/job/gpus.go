package job

import "github.com/stepmgr/stepmgr/internal/core/resources/gres"

// gpuEnvironment returns the variables that name a starting step's GPUs. A user's
// own manager cannot deny a device, so its steps are never confined.
func (s *step) gpuEnvironment(confined bool) []string {
	node := s.start.Limits.Node
	return node.Pool.Environment(s.Record.Gres, gres.Viewer{UID: s.Record.UID, Confined: confined && !node.Private})
}
