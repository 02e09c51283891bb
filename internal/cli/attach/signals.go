package attach

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/stepmgr/stepmgr/internal/node/spawn/witness"
)

// groupPatience is how long a signal to run alone waits for the same one to its
// group. timeout(1), for one, sends both, and means one.
const groupPatience = 50 * time.Millisecond

// A relay receives run's signals, and finds out which its process group has had too.
type relay struct {
	incoming  chan os.Signal
	witnesses witness.Pair
	// toGroup are the signals that earlier witnesses have seen sent to the group,
	// and that have yet to come in.
	toGroup witness.Set
}

func newRelay() *relay {
	r := &relay{incoming: make(chan os.Signal, 16)}
	for _, sig := range witness.Watched {
		// An ignored SIGHUP or SIGINT stays ignored for the tasks. Go's runtime forgets that of the others.
		if !signal.Ignored(sig) {
			signal.Notify(r.incoming, sig)
		}
	}
	return r
}

// watch starts the witnesses. Without room for them, a task may get a signal twice.
func (r *relay) watch() { r.witnesses, _ = witness.Start() }

func (r *relay) stop() { r.witnesses.Stop() }

// takeWaiting takes the signals that have come in and not been handled.
func (r *relay) takeWaiting() (waiting witness.Set) {
	for len(r.incoming) > 0 {
		waiting |= witness.Only((<-r.incoming).(syscall.Signal))
	}
	return waiting
}

// collect calls deliver for a signal that has come in, and for any others that wait.
// As in the kernel, a signal merges with one of its kind that still waits.
func (r *relay) collect(first syscall.Signal, deliver func(sig syscall.Signal, groupHasIt bool)) {
	if toGroup, _ := r.witnesses.Seen(); !(toGroup | r.toGroup).Has(first) {
		time.Sleep(groupPatience)
	}
	received := witness.Only(first) | r.takeWaiting()
	blind := r.witnesses == witness.Pair{}
	r.replaceWitnesses(received)
	for _, sig := range witness.Watched {
		if received.Has(sig) {
			// If nobody can tell, these two most likely come from the terminal.
			deliver(sig, r.toGroup.Has(sig) || (blind && (sig == syscall.SIGINT || sig == syscall.SIGQUIT)))
		}
	}
	r.toGroup &^= received
}

// replaceWitnesses is the only way to have them forget a signal. SIGTERM ends the
// step, and is never forgotten, since the manager looks for it before it sends its own.
func (r *relay) replaceWitnesses(received witness.Set) {
	old := r.witnesses
	if received != witness.Only(syscall.SIGTERM) {
		r.watch()
		defer old.Stop()
	}
	toGroup, _ := old.Seen()
	if r.toGroup |= toGroup; toGroup.Has(syscall.SIGTERM) && r.witnesses.Inside != 0 {
		_ = syscall.Kill(r.witnesses.Inside, syscall.SIGTERM) // It is our own child.
	}
}
