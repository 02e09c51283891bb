//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/test/compat/released"
	"github.com/stepmgr/stepmgr/test/integration/vm"
	"github.com/stepmgr/stepmgr/test/integration/vm/payload"
)

// oldProgram is the copy of the released stepmgr that outlives the upgrade.
const oldProgram = "/opt/released/stepmgr"

// installRelease also makes two commands. "gated NAME STATUS" exits with that
// status once "open-gate NAME" is run.
const installRelease = `
rm ` + payload.Program + `
dpkg -i /root/released.deb
install -D /usr/bin/stepmgr ` + oldProgram + `
usermod -aG stepmgr alice
printf 'defaults:\n  grace: 7s\n' >>/etc/stepmgr/stepmgr.yaml
systemctl reload stepmgr
mkdir -m 777 /run/test
cd /usr/local/bin
printf '#!/bin/sh\nmkfifo /run/test/$1.gate; read line </run/test/$1.gate; exit $2\n' >gated
printf '#!/bin/sh\nuntil [ -p /run/test/$1.gate ]; do sleep 0.1; done; echo >/run/test/$1.gate\n' >open-gate
chmod +x gated open-gate`

// leaveWork leaves finished steps, and a live one of each kind.
const leaveWork = `
cd /run/test
stepmgr run -- true
stepmgr run --id failed -- sh -c 'exit 3' || true
stepmgr run --id greedy --mem 32M -- dd if=/dev/zero of=/dev/null bs=100M count=1 || true

for status in 0 3; do
	stepmgr run --detach --id detached$status --time 1h -- gated detached$status $status
	setsid sh -c "stepmgr run --id attached$status --time 1h -- gated attached$status $status; echo \$? >attached$status.status" >attached$status.log 2>&1 &
done

stepmgr job create --id shared --owner alice --mem 200M --cpus 1 --pids 50
stepmgr run --detach --job shared -- gated shared 0
stepmgr wait "$(stepmgr run --detach --job shared -- true)"
setsid sleep 1000 >/dev/null 2>&1 &
stepmgr adopt shared $!

runuser -u alice -- stepmgr run --detach --id suspended --time 1h -- gated suspended 4
stepmgr suspend suspended

stepmgr run --detach --id ending -- sh -c 'trap "echo TERM >>ending.signals" TERM; touch ending.ready; while :; do sleep 1000; done'
until [ -e ending.ready ] && [ -p attached0.gate ] && [ -p attached3.gate ]; do sleep 0.1; done
` + callManager + `Cancel 'sa{sv}' ending 2 GraceUSec t 3600000000 NoBlock b true
until [ -s ending.signals ]; do sleep 0.1; done

stepmgr job create --id scheduled
setsid sleep 1000 >/dev/null 2>&1 &
` + callManager + `Enclose 'ssaua{sv}' scheduled 0 1 $! 1 Supervisor u 1`

const callManager = "busctl call org.stepmgr1 /org/stepmgr1 org.stepmgr1.Manager "

// timeLimit is that of a job which starts just before the upgrade, and must run out after it.
const timeLimit = 20 * time.Second

func TestUpgradeFromTheRelease(t *testing.T) {
	t.Parallel()
	upgradeFromTheRelease(t, vm.Trixie)
}

func TestSlowUpgradeFromTheReleaseOnLegacy(t *testing.T) {
	t.Parallel()
	upgradeFromTheRelease(t, vm.BookwormLegacy)
}

func upgradeFromTheRelease(t *testing.T, g vm.Guest) {
	oldPackage, err := released.Package(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	n := upgradedNode{t, startGuest(t, g)}
	if err := n.m.Copy(t.Context(), oldPackage, "/root/released.deb"); err != nil {
		t.Fatal(err)
	}
	n.run(installRelease)
	n.run(leaveWork)
	history, live := n.run("stepmgr history --json"), n.run("stepmgr list --json")
	lastNumber := n.run(fmt.Sprintf("job=$(stepmgr job create --time %s); stepmgr run --detach --job $job -- sleep 1000 >/dev/null; echo $job", timeLimit))

	const showManager = "systemctl show --value -p MainPID stepmgr"
	n.run("dpkg --force-confold -i " + payload.Package)
	n.expect("/proc/$("+showManager+")/exe --version", "stepmgr "+payload.Version)
	n.expect(oldProgram+" --version", "stepmgr "+released.Version)

	n.checkHistory(history)
	n.checkLiveSteps(live)
	n.checkNumbersAndResources(lastNumber)
	n.checkEnds()
	n.checkOldClient()
	n.expectEnd(lastNumber+".0", api.Timeout, api.EndJobTimeLimit, 124)
	if job := n.expectEnd(lastNumber, api.Timeout, api.EndTimeLimit, 124); job.Ending.At.Sub(job.Started) < timeLimit-time.Second {
		t.Errorf("a job with %s ran out of time at %s, and had started at %s", timeLimit, job.Ending.At, job.Started)
	}

	const leftovers = `stepmgr list --no-legend; find /sys/fs/cgroup -name 'stepmgr-*'; systemctl list-units --all --no-legend 'stepmgr-*'; pgrep -axf 'sleep 1000' || true`
	n.expect(`for try in $(seq 100); do [ -n "$(`+leftovers+`)" ] || break; sleep 0.3; done; `+leftovers, "")
	n.expect("journalctl -q -p err -u stepmgr", "")
	// What the new manager has stored must open too.
	n.run("systemctl restart stepmgr")
	n.checkHistory(history)
}

// An upgradedNode is a guest on which the checkout replaces the release.
type upgradedNode struct {
	t *testing.T
	m *vm.Machine
}

func (n upgradedNode) run(script string) string {
	n.t.Helper()
	return mustRun(n.t, n.m, "set -e; "+script)
}

func (n upgradedNode) expect(script, want string) {
	n.t.Helper()
	if have := n.run(script); have != want {
		n.t.Errorf("%s\nwant %q\nhave %q", script, want, have)
	}
}

// expectRefusal checks that stepmgr itself refuses a command, with these words.
func (n upgradedNode) expectRefusal(command, phrase string) {
	n.t.Helper()
	if have := n.run(command + " 2>&1 || echo status $?"); !strings.Contains(have, phrase) || !strings.HasSuffix(have, "status 125") {
		n.t.Errorf("%s\nwant a refusal with %q\nhave %q", command, phrase, have)
	}
}

// expectEnd waits for a job or step, and checks how it has ended.
func (n upgradedNode) expectEnd(id string, state api.State, cause api.EndCause, status int) api.Record {
	n.t.Helper()
	waited, document, _ := strings.Cut(n.run("stepmgr wait --timeout 2m "+id+" 2>/dev/null && echo 0 || echo $?; stepmgr status --json "+id), "\n")
	record := decode[api.Record](n.t, document)
	if waited != strconv.Itoa(status) || record.State != state || record.Ending == nil || record.Ending.Cause != cause {
		n.t.Fatalf("want %s to be %s by %s, with the status %d; have the status %s and %s", id, state, cause, status, waited, document)
	}
	return record
}

func decode[T any](t *testing.T, document string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(document), &value); err != nil {
		t.Fatalf("%v in %s", err, document)
	}
	return value
}

// A rawRecord has the keys that a program printed, whichever release it is of.
type rawRecord = map[string]any

// expectKept checks that each of the earlier records is among the later ones, with
// all its values. The later ones may have more keys.
func (n upgradedNode) expectKept(earlier, later []rawRecord) {
	n.t.Helper()
	for _, before := range earlier {
		at := slices.IndexFunc(later, func(after rawRecord) bool { return after["key"] == before["key"] })
		if at < 0 {
			n.t.Errorf("%s is missing", before["id"])
			continue
		}
		for key, value := range before {
			if after, present := later[at][key]; !present || !includes(after, value) {
				n.t.Errorf("%s: %s was %v, and is %v", before["id"], key, value, after)
			}
		}
	}
}

// includes reports whether two JSON values are equal, but for keys that only whole has.
func includes(whole, part any) bool {
	switch part := part.(type) {
	case rawRecord:
		object, _ := whole.(rawRecord)
		for key, value := range part {
			if other, present := object[key]; !present || !includes(other, value) {
				return false
			}
		}
		return true
	case []any:
		list, _ := whole.([]any)
		return slices.EqualFunc(list, part, includes)
	}
	return reflect.DeepEqual(whole, part)
}

func (n upgradedNode) expectStates(records []rawRecord, want string) {
	n.t.Helper()
	var states []string
	for _, record := range records {
		states = append(states, fmt.Sprint(record["id"], ":", record["state"]))
	}
	if slices.Sort(states); strings.Join(states, " ") != want {
		n.t.Fatalf("the release has left\n%v, and not\n[%s]", states, want)
	}
}

func (n upgradedNode) checkHistory(document string) {
	before := decode[[]rawRecord](n.t, document)
	n.expectStates(before, "1.main:completed failed.main:failed greedy.main:out-of-memory shared.1:completed")
	for _, program := range []string{"stepmgr", oldProgram} {
		n.expectKept(before, decode[[]rawRecord](n.t, n.run(program+" history --json")))
	}
	n.expect("stepmgr history --job failed --since 1h --csv | cut -d, -f1,5,6", "id,state,exit_code\nfailed.main,failed,3")
	n.expectEnd("greedy", api.OutOfMemory, api.EndExit, 137)
}

func (n upgradedNode) checkLiveSteps(document string) {
	before := decode[[]rawRecord](n.t, document)
	n.expectStates(before, "attached0.main:running attached3.main:running detached0.main:running detached3.main:running ending.main:completing "+
		"scheduled.0:running scheduled.main:running shared.0:running shared.extern:running shared.main:running suspended.main:suspended")
	for _, record := range before {
		maps.DeleteFunc(record, func(key string, _ any) bool { return key == "usage" || key == "job_usage" })
	}
	for _, program := range []string{"stepmgr", oldProgram} {
		n.expectKept(before, decode[[]rawRecord](n.t, n.run(program+" list --json")))
	}

	// A clock goes on from where it was, unless its step is suspended.
	clocks := map[string]uint64{}
	for _, record := range decode[[]api.Record](n.t, n.run("stepmgr list --json")) {
		clocks[record.ID] = *record.Usage.WallUSec
	}
	for _, record := range decode[[]api.Record](n.t, document) {
		was, is := *record.Usage.WallUSec, clocks[record.ID]
		if is < was || (is == was) != (record.State == api.Suspended) {
			n.t.Errorf("%s is %s, and its clock went from %d to %d µs", record.ID, record.State, was, is)
		}
	}
}

func (n upgradedNode) checkNumbersAndResources(lastNumber string) {
	next := decode[api.Record](n.t, n.run("stepmgr run --report /run/test/report -- true; cat /run/test/report"))
	if decode[int](n.t, next.Job) <= decode[int](n.t, lastNumber) {
		n.t.Errorf("job %s follows job %s", next.Job, lastNumber)
	}
	if grace := next.Limits.GraceUSec; grace == nil || *grace != 7e6 {
		n.t.Error("the configured grace of 7s is lost")
	}
	n.expect(`stepmgr run --job shared -- sh -c 'echo $STEPMGR_STEP_ID $(nproc)'`, "shared.2 1")
	n.expectRefusal("stepmgr run --cpus 2 -- true", "held by shared")
	n.expectRefusal("stepmgr job create --id shared", "shared")
	n.expectRefusal("runuser -u alice -- stepmgr resume suspended", "root")
}

// checkEnds lets each step that the release has started end in its own way.
func (n upgradedNode) checkEnds() {
	for status, state := range map[int]api.State{0: api.Completed, 3: api.StateFailed} {
		detached, attached := fmt.Sprint("detached", status), fmt.Sprint("attached", status)
		n.run("open-gate " + detached + "; open-gate " + attached)
		n.expectEnd(detached, state, api.EndExit, status)
		n.expectEnd(attached, state, api.EndExit, status)
		// The "stepmgr run" that has waited all along is the release's, and has no news.
		n.expect(fmt.Sprintf("cd /run/test; until [ -s %[1]s.status ]; do sleep 0.1; done; cat %[1]s.log %[1]s.status", attached), strconv.Itoa(status))
	}

	n.run("stepmgr resume suspended; open-gate suspended")
	n.expectEnd("suspended", api.StateFailed, api.EndExit, 4)

	n.run("stepmgr cancel --grace 0 ending")
	n.expectEnd("ending", api.Cancelled, api.EndCancel, 137)
	n.expect("cat /run/test/ending.signals", "TERM")

	n.run(callManager + "End 'saua{sv}' scheduled.0 1 512 0; " + callManager + "End 'saua{sv}' scheduled 1 0 0")
	n.expectEnd("scheduled.0", api.StateFailed, api.EndExit, 2)
	n.expectEnd("scheduled", api.Completed, api.EndExit, 0)

	n.run("stepmgr update shared --mem 300M; open-gate shared")
	n.expectEnd("shared.0", api.Completed, api.EndExit, 0)
	n.run("stepmgr cancel shared")
	n.expectEnd("shared.extern", api.Cancelled, api.EndCancel, 143)
	n.run("stepmgr run --cpus 2 -- true")
}

// checkOldClient gives the new manager work through the released program.
func (n upgradedNode) checkOldClient() {
	const old = "cd /run/test; PATH=/opt/released:$PATH; "
	n.expect(old+"stepmgr run -- echo hello; stepmgr run -n 2 -- sh -c 'exit $((STEPMGR_TASK_ID * 5))' || echo $?", "hello\n5")
	n.expect(old+"runuser -u alice -- stepmgr run -- stepmgr run -- id -un", "alice")
	n.expect(old+"stepmgr run --id oom --mem 32M -- dd if=/dev/zero of=/dev/null bs=100M count=1 2>news || echo $?; grep -o 'limit of 32M' news", "137\nlimit of 32M")
	n.expect(old+"stepmgr why oom | grep -o -m1 'limit of 32M'", "limit of 32M")
	n.expect(old+"stepmgr job create --id old --mem 100M; stepmgr run --job old --detach -- sleep 1000", "old\nold.0")
	n.expect(old+"stepmgr suspend old; stepmgr list --job old --state suspended --no-legend | wc -l; stepmgr resume old", "2")
	n.run(old + "stepmgr update old --mem 150M; stepmgr node; stepmgr signal old.0 USR1")
	n.expect(old+"stepmgr wait old.0 2>/dev/null || echo $?", "138")
	n.expectRefusal(old+"stepmgr status absent", "absent")
	job := decode[api.Record](n.t, n.run(old+"stepmgr cancel old; stepmgr status --json old"))
	if memory := job.Limits.MemoryBytes; job.State != api.Cancelled || len(job.Steps) != 2 || memory == nil || *memory != 150<<20 {
		n.t.Errorf("the released client reads %+v", job)
	}
}
