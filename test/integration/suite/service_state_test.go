//go:build guest

package suite

import (
	"encoding/csv"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

const stopManager = "systemctl stop stepmgr.socket stepmgr.service"

func TestSlowHistory(t *testing.T) {
	withService(t)
	stepmgr("run", "--id", "+formula", "=cmd|calc", "\x1b]0;title\x07", "a,\"b\"\n").expect(t, 127)
	ok(t, "run", "--id", "fine", "true")
	history := func(flags ...string) (ids []string) {
		for _, record := range decode[[]api.Record](t, ok(t, append([]string{"history", "--json"}, flags...)...)) {
			ids = append(ids, record.ID)
		}
		return ids
	}
	equal(t, "last", history("--last", "2"), []string{"+formula.main", "fine.main"})
	equal(t, "by state", history("--state", "failed", "--user", "root", "--last", "1"), []string{"+formula.main"})
	equal(t, "by time", history("--job", "fine", "--until", "2001-01-01"), nil)

	rows, err := csv.NewReader(strings.NewReader(ok(t, "history", "--csv", "--job", "+formula"))).ReadAll()
	must(t, err)
	row := rows[len(rows)-1]
	equal(t, "id and command", []string{row[0], row[slices.Index(rows[0], "command")]}, []string{"'+formula.main", `'=cmd|calc' $'\x1b]0;title\a' $'a,"b"\n'`})
	for _, args := range []string{"history", "history --json", "list --all", "status +formula"} {
		if output := ok(t, strings.Fields(args)...); strings.ContainsAny(output, "\x1b\x07") {
			t.Fatalf("%s shows an escape: %q", args, output)
		}
	}

	configure(t, "history: {max_records: 1}")
	eventually(t, func() error {
		if kept := history(); len(kept) != 1 || kept[0] != "fine.main" {
			return fmt.Errorf("kept %v", kept)
		}
		return nil
	})
}

func TestSlowFullDisksStopNoKillAndLoseNoRecord(t *testing.T) {
	withService(t)
	mustSh(t, stopManager+"; mount -t tmpfs -o size=1M none /var/lib/stepmgr; mount -t tmpfs -o size=1M none /run/stepmgr/steps; systemctl start stepmgr")
	defer mustSh(t, stopManager+"; umount /var/lib/stepmgr /run/stepmgr/steps; systemctl start stepmgr")
	// Their records are too large for any free page that the database may have.
	script := "trap '' TERM; exec sleep 600 #" + strings.Repeat("x", 30_000)
	sh(t, "cat /dev/zero >/var/lib/stepmgr/filler").expect(t, 1)
	stepmgr("job", "create").expect(t, 125, "no space left", "--id")
	for _, id := range []string{"first", "second"} {
		ok(t, "run", "--id", id, "--detach", "--grace", "100ms", "sh", "-c", script)
	}
	ok(t, "cancel", "first")
	eventually(t, func() error {
		if r := stepmgr("history"); r.status != 125 || !strings.Contains(r.stderr, "cannot write the history") || !strings.Contains(r.stdout, "first.main") {
			return fmt.Errorf("%.1000s", r)
		}
		return nil
	})
	mustSh(t, "systemctl restart stepmgr")
	stepmgr("wait", "first").expect(t, 137, "cancelled")

	sh(t, "cat /dev/zero >/run/stepmgr/steps/filler").expect(t, 1)
	stepmgr("run", "--id", "third", "touch", "ran").expect(t, 125, "no space left", "free some space")
	equal(t, "ran", exists("ran"), false)
	ok(t, "cancel", "second")
	must(t, leftovers())

	mustSh(t, "rm /var/lib/stepmgr/filler /run/stepmgr/steps/filler")
	eventually(t, func() error { return execShell("stepmgr history && [ -z \"$(ls /run/stepmgr/steps)\" ]").Run() })
	mustSh(t, "systemctl restart stepmgr")
	equal(t, "records", mustSh(t, "stepmgr history --csv | cut -d, -f1,5"), "id,state\nfirst.main,cancelled\nsecond.main,cancelled")
}

func TestSlowDamagedFilesStopNoKill(t *testing.T) {
	withService(t)
	defer mustSh(t, "rm -f /run/stepmgr/steps/*.damaged /var/lib/stepmgr/*.damaged-*")
	main := startScript(t, "", api.Limits{}, "exec sleep 600")
	step := startScript(t, main.Job, api.Limits{}, "exec sleep 600")
	file := func(r api.Record) string { return "/run/stepmgr/steps/" + r.Key + ".json" }

	// A step's file has a copy in the history, and the other way round.
	mustSh(t, stopManager+"; truncate -s 100 "+file(step)+"; systemctl start stepmgr")
	equal(t, "state", status(t, step.ID).State, api.Running)
	ok(t, "update", main.Job, "--time", "1h")
	mustSh(t, stopManager+"; head -c 20000 /dev/urandom >/var/lib/stepmgr/history.db; systemctl start stepmgr")
	equal(t, "state", status(t, step.ID).State, api.Running)
	eventually(t, func() error {
		log := mustSh(t, "journalctl -q -o cat -p err -u stepmgr -n 5")
		if !strings.Contains(log, file(step)+" is damaged") || !strings.Contains(log, "history.db is damaged") {
			return fmt.Errorf("the journal has:\n%s", log)
		}
		return nil
	})

	// With both copies of a job gone, it is ended rather than left unsupervised.
	mustSh(t, stopManager+"; : >"+file(main)+"; rm /var/lib/stepmgr/history.db; systemctl start stepmgr")
	equal(t, "the job", finalRecord(t, main.Job).State, api.Lost)
	equal(t, "its step", finalRecord(t, step.ID).State, api.Cancelled)
	if next := startScript(t, "", api.Limits{}, "true").Job; len(next) < len(main.Job) || (len(next) == len(main.Job) && next <= main.Job) {
		t.Fatalf("job %s came after %s", next, main.Job)
	}
}
