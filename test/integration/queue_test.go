//go:build integration

package integration

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/test/integration/vm"
	"github.com/stepmgr/stepmgr/test/integration/vm/payload"
)

// installGPUMachine installs the package for alice and bob, with two stand-in GPUs that come back at each boot.
//
// A run of "train NAME" locks the card that it can open, logs that durably, and goes on until "finish NAME".
const installGPUMachine = `
rm ` + payload.Program + `
dpkg -i ` + payload.Package + `
usermod -aG stepmgr alice
usermod -aG stepmgr bob
printf 'c /dev/gpu0 666 - - - 4:20\nc /dev/gpu1 666 - - - 4:21\nd /run/lab 777\n' >/etc/tmpfiles.d/lab.conf
systemd-tmpfiles --create /etc/tmpfiles.d/lab.conf
echo "gres: [{name: gpu, files: '/dev/gpu[0-1]'}]" >>/etc/stepmgr/stepmgr.yaml
systemctl reload stepmgr
mkdir /srv/lab
install -m 666 /dev/null /srv/lab/starts
touch /srv/lab/card0 /srv/lab/card1
cd /usr/local/bin
cat >train <<'END'
#!/bin/sh
cards=$(for n in 0 1; do if true 2>/dev/null <>/dev/gpu$n; then printf $n; fi; done)
exec 9</srv/lab/card$cards
if flock -n 9; then use=alone; else use=shared; fi
echo "result of $1 by $(id -un)" | dd conv=fsync status=none
mkfifo /run/lab/$1
echo $1 $STEPMGR_ATTEMPT $cards $use $$ | dd of=/srv/lab/starts oflag=append conv=notrunc,fsync status=none
read line </run/lab/$1
END
printf '#!/bin/sh\necho >/run/lab/$1\n' >finish
chmod +x train finish
sync`

// A gpuMachine is a guest on which installGPUMachine has run.
type gpuMachine struct {
	t *testing.T
	m *vm.Machine
	// starts has what the runs have logged so far, and running has those that have not been told to finish.
	starts, running []trainingStart
}

// A trainingStart is a line that a run has logged.
type trainingStart struct {
	name, card, use string
	attempt, pid    int
}

func newGPUMachine(t *testing.T) *gpuMachine {
	g := &gpuMachine{t: t, m: startGuest(t, vm.Trixie)}
	g.run(installGPUMachine)
	return g
}

func (g *gpuMachine) run(script string) string {
	g.t.Helper()
	return mustRun(g.t, g.m, "set -e; "+script)
}

// login runs a script in a session of its own over ssh, and logs out.
func (g *gpuMachine) login(user, script string) string {
	g.t.Helper()
	ctx, cancel := context.WithTimeout(g.t.Context(), testTimeout)
	defer cancel()
	out, err := g.m.RunAs(ctx, user, "set -e; "+script)
	if err != nil {
		g.t.Fatalf("%v\n%s", err, out)
	}
	return strings.TrimSpace(out)
}

func (g *gpuMachine) await(condition string) {
	g.t.Helper()
	g.run("timeout 3m sh -c " + vm.Quote("until "+condition+"; do sleep 0.3; done") + " || { cat /srv/lab/starts; stepmgr list; false; }")
}

// expectStarts waits for the next runs to start. They may do so in any order, but no others may.
func (g *gpuMachine) expectStarts(names ...string) {
	g.t.Helper()
	g.await(fmt.Sprintf("[ $(wc -l </srv/lab/starts) -ge %d ]", len(g.starts)+len(names)))
	log := g.run("cat /srv/lab/starts")
	var started []string
	for _, line := range strings.Split(log, "\n")[len(g.starts):] {
		var s trainingStart
		if _, err := fmt.Sscan(line, &s.name, &s.attempt, &s.card, &s.use, &s.pid); err != nil || s.use != "alone" {
			g.t.Fatalf("want each run to have one card to itself, have\n%s", log)
		}
		g.starts, g.running, started = append(g.starts, s), append(g.running, s), append(started, s.name)
	}
	if slices.Sort(started); !slices.Equal(started, slices.Sorted(slices.Values(names))) {
		g.t.Fatalf("want %v to start next, have %v in\n%s", names, started, log)
	}
}

// finishOldest returns once the task of the oldest run has exited.
func (g *gpuMachine) finishOldest() {
	g.t.Helper()
	g.run("finish " + g.running[0].name)
	g.await(fmt.Sprintf("! grep -qs '^State:.[^Z]' /proc/%d/status", g.running[0].pid))
	g.running = g.running[1:]
}

func (g *gpuMachine) finishAll() {
	g.t.Helper()
	for len(g.running) > 0 {
		g.finishOldest()
	}
	g.await(`[ -z "$(stepmgr list --no-legend)" ]`)
}

func (g *gpuMachine) history() []api.Record {
	g.t.Helper()
	return decode[[]api.Record](g.t, g.run("stepmgr history --json"))
}

// expectOutcomes compares the history with the final state of each attempt of each run.
func (g *gpuMachine) expectOutcomes(want map[string][]api.State) {
	g.t.Helper()
	have := map[string][]api.State{}
	for _, r := range g.history() {
		have[r.Name] = append(have[r.Name], r.State)
	}
	if !maps.EqualFunc(have, want, slices.Equal) {
		g.t.Fatalf("want the outcomes\n%v\nhave\n%v", want, have)
	}
}

// checkCardsInRecords checks that each record has the card that its run saw, and had it alone.
func (g *gpuMachine) checkCardsInRecords() {
	g.t.Helper()
	records, last := g.history(), map[string]api.Record{}
	slices.SortFunc(records, func(a, b api.Record) int { return a.Started.Compare(b.Started) })
	for _, r := range records {
		if r.State == api.Lost && len(r.Gres) == 0 {
			continue // The power went before the history had its start, so only the queue knew of it.
		}
		at := slices.IndexFunc(g.starts, func(s trainingStart) bool { return s.name == r.Name && s.attempt == r.Attempt })
		if at < 0 || len(r.Gres) != 1 || strconv.Itoa(r.Gres[0].Index) != g.starts[at].card {
			g.t.Fatalf("attempt %d of %s has %+v in its record, and the runs saw %v", r.Attempt, r.Name, r.Gres, g.starts)
		}
		card := g.starts[at].card
		if before, used := last[card]; used && r.Started.Before(*before.Ended) {
			g.t.Errorf("%s took card %s at %s, and %s had it until %s", r.Name, card, r.Started, before.Name, before.Ended)
		}
		last[card] = r
	}
}

// checkOutput has each user read all their own output, and try the other's.
func (g *gpuMachine) checkOutput() {
	g.t.Helper()
	latest := map[string]api.Record{}
	for _, r := range g.history() {
		latest[r.Name] = r
	}
	for user, uid := range map[string]uint32{"alice": 1001, "bob": 1002} {
		var script, want []string
		for _, r := range latest {
			if r.UID == uid {
				result := "result of " + r.Name + " by " + user
				script, want = append(script, "stepmgr logs "+r.Job, "cat "+vm.Quote(r.Output)), append(want, result, result)
				continue
			}
			script = append(script, "stepmgr logs "+r.Job+" 2>/dev/null || echo status $?", "cat "+vm.Quote(r.Output)+" 2>&1 | sed 's/.*: //'")
			want = append(want, "status 125", "Permission denied")
		}
		if have := g.login(user, strings.Join(script, "\n")); have != strings.Join(want, "\n") {
			g.t.Errorf("want %s to read\n%s\nhave\n%s", user, strings.Join(want, "\n"), have)
		}
	}
}

const (
	submitRuns    = `for n in $(seq %d); do stepmgr submit --gres gpu:1 --name $USER$n -- train $USER$n; done`
	signalManager = "systemctl kill --kill-who=main stepmgr -s "
)

func TestSlowTwoUsersShareTwoGPUsThroughCrashesAndAPowerCut(t *testing.T) {
	t.Parallel()
	const runs = 12
	g := newGPUMachine(t)
	g.login("alice", fmt.Sprintf(submitRuns, runs))
	g.login("bob", fmt.Sprintf(submitRuns, runs))
	g.await("! pgrep -u alice,bob sshd")
	// alice was alone at first. From then on they take turns, until she has no more.
	g.expectStarts("alice1", "alice2")
	var order []string
	want := map[string][]api.State{}
	for n := 1; n <= runs; n++ {
		if order = append(order, fmt.Sprint("bob", n)); n+2 <= runs {
			order = append(order, fmt.Sprint("alice", n+2))
		}
		want[fmt.Sprint("alice", n)], want[fmt.Sprint("bob", n)] = []api.State{api.Completed}, []api.State{api.Completed}
	}
	advance := func(count int) {
		for range count {
			g.finishOldest()
			g.expectStarts(order[0])
			order = order[1:]
		}
	}

	advance(3)
	g.run(signalManager + "KILL")
	advance(4)

	// This manager never learns that the run has ended.
	g.run(signalManager + "STOP")
	g.finishOldest()
	g.run(signalManager + "KILL")
	g.expectStarts(order[0])
	order = order[1:]
	advance(3)

	cut := []string{g.running[0].name, g.running[1].name}
	if err := g.m.Reset(t.Context()); err != nil {
		t.Fatal(err)
	}
	g.running = nil
	g.expectStarts(order[:2]...)
	order = order[2:]
	advance(len(order))
	g.finishAll()
	for _, name := range cut {
		want[name] = []api.State{api.Lost}
	}
	g.expectOutcomes(want)

	g.login("alice", "stepmgr requeue --state lost")
	g.login("bob", "stepmgr requeue --state lost")
	g.expectStarts(cut...)
	g.finishAll()
	for _, name := range cut {
		want[name] = append(want[name], api.Completed)
	}
	g.expectOutcomes(want)
	g.expectStarts()
	g.checkCardsInRecords()
	g.checkOutput()
}

func TestSlowUpgradeAndRebootLoseNoPendingJob(t *testing.T) {
	t.Parallel()
	g := newGPUMachine(t)
	g.login("alice", fmt.Sprintf(submitRuns, 5))
	g.expectStarts("alice1", "alice2")
	held := g.login("bob", "stepmgr submit --hold --gres gpu:1 --name bob1 -- train bob1")

	const showManager = "systemctl show -P MainPID stepmgr"
	old := g.run(showManager)
	if g.run("dpkg --force-confold -i " + payload.Package); g.run(showManager) == old {
		t.Fatal("the upgrade has not replaced the manager")
	}
	want := map[string][]api.State{"bob1": {api.Completed}}
	for n := range 5 {
		want[fmt.Sprint("alice", n+1)] = []api.State{api.Completed}
	}
	g.finishOldest()
	g.expectStarts("alice3")

	// The shutdown frees both cards, and must not give them to jobs that it would end next.
	for _, s := range g.running {
		want[s.name] = []api.State{api.Cancelled}
	}
	if err := g.m.Reboot(t.Context()); err != nil {
		t.Fatal(err)
	}
	g.running = nil
	g.expectStarts("alice4", "alice5")
	g.finishOldest()
	g.finishOldest()
	g.expectStarts()
	g.login("bob", "stepmgr release "+held)
	g.expectStarts("bob1")
	g.finishAll()
	g.expectOutcomes(want)
	g.checkCardsInRecords()
}
