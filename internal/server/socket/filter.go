package socket

import (
	"slices"

	"github.com/stepmgr/stepmgr/api"
)

// checkFilter refuses a filter that no step could ever match, since its empty
// answer would look like an idle node.
func checkFilter(f api.Filter) error {
	known := func(state api.State) bool { return slices.Contains(api.States(), state) }
	switch {
	case len(f.States) > 0 && !slices.ContainsFunc(f.States, known):
		return api.Errorf(api.InvalidArgument, "%.80q is not a state; use one of %s", f.States[0], api.States())
	case !f.Until.IsZero() && f.Since.After(f.Until):
		return api.Errorf(api.InvalidArgument, "the filter's Since is later than its Until; swap them")
	case f.Job == "":
		return nil
	}
	_, _, err := api.SplitID(f.Job)
	return err
}
