package attach

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/stepmgr/stepmgr/internal/node/spawn/witness"
)

// groupSignalDelay is how long a signal that was sent only to run is held back, in case the
// same signal to its process group follows. timeout(1), for example, sends both, and the
// tasks should get only one.
const groupSignalDelay = 50 * time.Millisecond

// A relay receives run's signals, and finds out which its process group has had too.
type relay struct {
	incoming  chan os.Signal
	witnesses witness.Pair
	// toGroup has the signals that earlier witnesses saw sent to the group, and that this
	// process has yet to receive.
	toGroup witness.Set
}

func newRelay() *relay {
	r := &relay{incoming: make(chan os.Signal, 16)}
	for _, sig := range witness.Watched {
		// If SIGHUP or SIGINT is ignored, it stays ignored for the tasks. For the other
		// signals, Go's runtime does not remember that.
		if !signal.Ignored(sig) {
			signal.Notify(r.incoming, sig)
		}
	}
	return r
}

// watch starts the witnesses. If they cannot be forked, a task may get a signal twice.
func (r *relay) watch() { r.witnesses, _ = witness.Start() }

func (r *relay) stop() { r.witnesses.Stop() }

// takeWaiting takes the signals that have come in and not been handled.
func (r *relay) takeWaiting() (waiting witness.Set) {
	for len(r.incoming) > 0 {
		waiting |= witness.Only((<-r.incoming).(syscall.Signal))
	}
	return waiting
}

// collect calls deliver for a signal that has arrived, and for any others that are waiting.
// As in the kernel, two waiting signals of the same kind merge into one.
func (r *relay) collect(first syscall.Signal, deliver func(sig syscall.Signal, groupHasIt bool)) {
	if toGroup, _ := r.witnesses.Seen(); !(toGroup | r.toGroup).Has(first) {
		time.Sleep(groupSignalDelay)
	}
	received := witness.Only(first) | r.takeWaiting()
	blind := r.witnesses == witness.Pair{}
	r.replaceWitnesses(received)
	for _, sig := range witness.Watched {
		if received.Has(sig) {
			// Without witnesses, assume that SIGINT and SIGQUIT came from the terminal, and so
			// went to the whole group.
			deliver(sig, r.toGroup.Has(sig) || (blind && (sig == syscall.SIGINT || sig == syscall.SIGQUIT)))
		}
	}
	r.toGroup &^= received
}

// replaceWitnesses starts new witnesses, because a witness cannot forget a signal. SIGTERM
// ends the step and must stay visible, because the manager checks the witnesses for it
// before it sends its own.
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
