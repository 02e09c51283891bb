package users

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/internal/config"
)

// nameService puts a getent with this script first on PATH, beside an id that knows everybody.
func nameService(t *testing.T, script string) (dir string) {
	dir = t.TempDir()
	for name, body := range map[string]string{"getent": script, "id": "echo 100"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\nPATH=/usr/bin:/bin; cd "+dir+"\n"+body+"\n"), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("PATH", dir)
	return dir
}

// knowing answers as getent does from these lines of a password file.
func knowing(lines string) string {
	return `shift; for key; do [ "$key" = -- ] || echo '` + lines + `' | grep -E "^$key:|^[^:]*:x:$key:" || status=2; done; exit ${status:-0}`
}

func parse(t *testing.T, text string) config.Config {
	t.Helper()
	settings, err := config.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return settings
}

const (
	carol = "carol:x:5001:5001::/home/carol:/bin/sh\n"
	dave  = "dave:x:5002:5002::/home/dave:/bin/sh\n"
	named = `
per_user: {mem: 16G, gres: "gpu:2"}
users:
  - {name: carol, ceilings: {mem: 1G, time: 1h, gres: "gpu:4,licence:1"}}
  - {name: dave, ceilings: {mem: 64G, pids: 50}, defaults: {mem: 8G}}
  - {name: 6000, ceilings: {cpus: 1}}
`
)

func TestAnOutageLiftsNoCeiling(t *testing.T) {
	const strictest = `{per_user: {mem: 1G, time: 1h, pids: 50, gres: "gpu:2,licence:1"}, defaults: {mem: 1G}}`
	for name, c := range map[string]struct {
		getent string
		uid    uint32
		want   string
	}{
		"a known user":                {knowing(carol + dave), 5001, `per_user: {mem: 1G, time: 1h, gres: "gpu:4,licence:1"}`},
		"a uid without an account":    {knowing(carol + dave), 7000, `per_user: {mem: 16G, gres: "gpu:2"}`},
		"an entry by number":          {knowing(carol + dave), 6000, `per_user: {mem: 16G, cpus: 1, gres: "gpu:2"}`},
		"one source is down":          {knowing(dave), 5001, `per_user: {mem: 1G, time: 1h, gres: "gpu:2,licence:1"}`},
		"all sources are down":        {"exit 2", 5001, strictest},
		"getent is killed":            {"kill -9 $$", 5001, strictest},
		"it is back between lookups":  {`[ $2 = 5001 ] && exit 2; ` + knowing(carol+dave), 5001, `per_user: {mem: 1G, time: 1h, gres: "gpu:2,licence:1"}`},
		"a generous entry is no gift": {knowing(carol), 7000, `{per_user: {mem: 16G, pids: 50, gres: "gpu:2"}, defaults: {mem: 8G}}`},
	} {
		t.Run(name, func(t *testing.T) {
			nameService(t, c.getent)
			got, err := new(Logins).Policy(t.Context(), parse(t, named), c.uid)
			if want := parse(t, c.want).Policy; err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("want %s, have %s, %v", asJSON(want), asJSON(got), err)
			}
		})
	}
}

func asJSON(policy config.Policy) []byte {
	text, _ := json.Marshal(policy)
	return text
}

func TestASilentDatabaseGivesNoPolicy(t *testing.T) {
	nameService(t, "exec sleep 60")
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := new(Logins).Policy(ctx, parse(t, named), 5001); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("want a timeout, have %v", err)
	}
	if policy, err := new(Logins).Policy(ctx, parse(t, "per_user: {pids: 9}"), 5001); err != nil || *policy.Ceilings.Pids != 9 {
		t.Errorf("without entries for users, no name is needed: have %s, %v", asJSON(policy), err)
	}
}

func TestEachCallerHasItsOwnDeadline(t *testing.T) {
	dir := nameService(t, "echo >>asked; until [ -e answer ]; do sleep 0.01; done; "+knowing(carol))
	var logins Logins
	ask := func(ctx context.Context, waiters int) <-chan error {
		result := make(chan error, 1)
		go func() {
			_, err := logins.Lookup(ctx, 5001)
			result <- err
		}()
		for joined := false; !joined; time.Sleep(time.Millisecond) {
			logins.mu.Lock()
			joined = logins.recent[5001] != nil && logins.recent[5001].waiters == waiters
			logins.mu.Unlock()
		}
		return result
	}
	hasty, giveUp := context.WithCancel(t.Context())
	first, patient, last := ask(hasty, 1), ask(t.Context(), 2), ask(hasty, 3)
	giveUp()
	if errFirst, errLast := <-first, <-last; !errors.Is(errFirst, context.Canceled) || !errors.Is(errLast, context.Canceled) {
		t.Errorf("those who gave up have %v and %v", errFirst, errLast)
	}
	if err := os.WriteFile(filepath.Join(dir, "answer"), nil, 0o644); err != nil {
		t.Fatal(err)
	}
	if err := <-patient; err != nil {
		t.Errorf("the one who waited has %v", err)
	}
	if asked, _ := os.ReadFile(filepath.Join(dir, "asked")); len(asked) != 1 {
		t.Errorf("want one lookup for all, have %d", len(asked))
	}
}
