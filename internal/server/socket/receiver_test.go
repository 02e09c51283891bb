package socket

import (
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
)

func TestARelayReachesTheManagerAndIsClosedAfterwards(t *testing.T) {
	r := newRig(t, &scripted{})
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	ours, theirs := os.NewFile(uintptr(pair[0]), "ours"), os.NewFile(uintptr(pair[1]), "theirs")
	defer ours.Close()
	_, err = r.client.Start(t.Context(), api.StepSpec{Relay: theirs})
	must(t, err)
	theirs.Close()
	if said, err := io.ReadAll(ours); string(said) != "relayed" || err != nil {
		t.Errorf("have %q, %v", said, err)
	}
}

func TestAStepWhoseRelayIsNoSocketIsNotStartedDetached(t *testing.T) {
	r := newRig(t, &scripted{})
	reader, writer, err := os.Pipe()
	must(t, err)
	defer reader.Close()
	if _, err := r.client.Start(t.Context(), api.StepSpec{Relay: writer}); api.CodeOf(err) != api.TooMany {
		t.Errorf("have %v", err)
	}
	writer.Close()
	if said, err := io.ReadAll(reader); len(said) > 0 || err != nil {
		t.Errorf("have %q, %v", said, err)
	}
}
