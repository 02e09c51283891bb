//go:build guest

package suite

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

// checkNothingIsLeft waits until no job, and nothing that a job had, is left.
func checkNothingIsLeft(t testing.TB) {
	awaitClean(t)
	equal(t, "the queue that is left", queueState(t), api.Queue{})
	equal(t, "files in the node's own directories", sh(t, "ls -d {/tmp,/var/tmp,/dev/shm}/x").out(), "")
	awaitNoFiles(t, "/run/stepmgr/steps/*", "/run/stepmgr/sessions/*", "/run/systemd/transient/stepmgr-session-*")
	eventually(t, func() error {
		if held := slices.Concat(sessionsOpenedBy("stepmgr", user{name: "root"}), sessionsOpenedBy("stepmgr", alice), sessionsOpenedBy("stepmgr", bob)); len(held) > 0 {
			return fmt.Errorf("these sessions are held: %v", held)
		}
		return nil
	})
}

func awaitNoFiles(t testing.TB, patterns ...string) {
	t.Helper()
	eventually(t, func() error {
		for _, pattern := range patterns {
			if files, _ := filepath.Glob(pattern); len(files) > 0 {
				return fmt.Errorf("these files are left: %v", files)
			}
		}
		return nil
	})
}

// checkSpoolEmpties waits until the last submission has expired.
func checkSpoolEmpties(t testing.TB) { awaitNoFiles(t, spoolDir+"/*") }

func checkJournal(t testing.TB, since string) {
	trouble := mustSh(t, "journalctl -o cat -u stepmgr --since "+since+" | grep -E -A40 'DATA RACE|^panic|^fatal error|resource busy' | head -150")
	equal(t, "trouble in the manager's log", trouble, "")
}

// checkCounts logs how often each thing has happened. In a long storm, each must have.
func (s *storm) checkCounts(t testing.TB) {
	kinds := slices.Concat(namesOf(sceneKinds()), namesOf(manners()), namesOf(jobDestinies()), namesOf(faultKinds(true)))
	var table strings.Builder
	var missing []string
	for _, kind := range kinds {
		if fmt.Fprintf(&table, "\n%6d %s", s.counts[kind], kind); s.counts[kind] == 0 {
			missing = append(missing, kind)
		}
	}
	for _, other := range slices.Sorted(maps.Keys(s.counts)) {
		if !slices.Contains(kinds, other) {
			fmt.Fprintf(&table, "\n%6d %s", s.counts[other], other)
		}
	}
	t.Logf("seed %d: %d steps in %s%s", *stormSeed, s.steps, time.Since(s.began).Round(time.Second), &table)
	if *stormSteps >= longStorm {
		equal(t, "what has never happened", missing, nil)
	}
}

func namesOf[T any](choices []choice[T]) (names []string) {
	for _, c := range choices {
		names = append(names, c.name)
	}
	return names
}

// checkHistory wants one record for each expectation, as it was when first final, and no other.
func (s *storm) checkHistory(t testing.TB) {
	sceneHasFailed := s.failures.Load() > 0
	var problems []string
	found := map[string]bool{}
	must(t, system.History(t.Context(), api.Filter{}, func(r api.Record) error {
		name := attemptName(r)
		var err error
		switch want, expected := s.expected[name]; {
		case found[name]:
			err = errors.New("it has a second record")
		case !expected && sceneHasFailed:
			// A scene that has failed has not said all that it expects.
		case !expected:
			err = errors.New("nothing should have this record")
		case want.key != "" && want.key != r.Key:
			err = fmt.Errorf("its key was %s", want.key)
		default:
			err = want.judge(r)
		}
		if found[name] = true; err != nil {
			problems = append(problems, fmt.Sprintf("%s: %v\n%s", name, err, asJSON(r)))
		}
		return nil
	}))
	for name, want := range s.expected {
		if !found[name] && (!want.mayNotStart || timesRun(name) > 0) {
			problems = append(problems, fmt.Sprintf("%s has no record, and ran %d times", name, timesRun(name)))
		}
	}
	if len(problems) > 0 {
		t.Fatalf("%d records are wrong, such as:\n%s", len(problems), strings.Join(problems[:min(len(problems), mostFailures)], "\n"))
	}
	t.Logf("the history has %d records", len(found))
}
