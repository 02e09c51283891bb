package bus

import (
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

func TestRepliesAreMeasuredAfterEscaping(t *testing.T) {
	reply, err := replyInJSON(api.Record{Command: []string{"\x7f"}}, "")
	if err != nil || !strings.Contains(reply[0].(string), `"command":["\u007f"]`) {
		t.Errorf("have %q, %v", reply, err)
	}
	swelling := api.Record{Command: []string{strings.Repeat("\x7f", maxReply/5)}}
	if _, err := replyInJSON(swelling, "ask for less"); api.CodeOf(err) != api.TooMany || err.Error() != "ask for less" {
		t.Errorf("a record that outgrows the bus once escaped: %v", err)
	}
}
