package socket

import (
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

func TestAFilterThatCanMatchNothingIsRefused(t *testing.T) {
	client := newRig(t, &scripted{}).client
	for _, filter := range []api.Filter{
		{Job: "a b"},
		{States: []api.State{"RUNNING"}},
		{Since: time.Unix(2, 0), Until: time.Unix(1, 0)},
	} {
		if _, err := client.List(t.Context(), filter); api.CodeOf(err) != api.InvalidArgument {
			t.Errorf("%+v: %v", filter, err)
		}
	}
	// A later client may know more states than this manager.
	if err := checkFilter(api.Filter{Job: "7.0", States: []api.State{"pending", api.Running}, Since: time.Unix(2, 0)}); err != nil {
		t.Error(err)
	}
}
