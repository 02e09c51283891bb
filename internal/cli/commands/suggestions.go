package commands

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/stepmgr/stepmgr/internal/base/format/signals"
	"github.com/stepmgr/stepmgr/internal/cli/reach"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/cli/doctor"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/explain"
	"github.com/stepmgr/stepmgr/internal/node/users"
	"github.com/stepmgr/stepmgr/internal/server/ondemand"
)

// A suggester drops every error, since a shell has no place to show one.

// recentSuggestions is how many finished steps of each manager are offered.
const recentSuggestions = 50

// runningManagers returns clients that neither start a manager nor wait for one.
func runningManagers() (running []*client.Client) {
	for _, manager := range []*client.Client{reach.Node.Own(), reach.Node.System()} {
		if manager != nil && (manager.Socket != client.SystemSocket || !serviceIsStopped()) {
			running = append(running, &client.Client{Socket: manager.Socket})
		}
	}
	return running
}

// serviceIsStopped reports whether a connection would have systemd start the
// service. systemd keeps this link for as long as a unit is active.
func serviceIsStopped() bool {
	_, err := os.Lstat("/run/systemd/units/invocation:stepmgr.service")
	return err != nil && ondemand.ServiceInstalled()
}

// askAll asks the running managers side by side, so that one that hangs hides no other.
func askAll[T any](ask func(*client.Client) []T) []T {
	running := runningManagers()
	answers := make([][]T, len(running))
	var all sync.WaitGroup
	for i, manager := range running {
		all.Go(func() { answers[i] = ask(manager) })
	}
	all.Wait()
	return slices.Concat(answers...)
}

func liveRecords(ctx context.Context) []api.Record {
	return askAll(func(manager *client.Client) []api.Record {
		records, _ := manager.List(ctx, api.Filter{})
		return records
	})
}

func mayControl(r api.Record) bool   { return os.Geteuid() == 0 || isOwn(r) }
func isMain(r api.Record) bool       { return r.Step == api.MainStep }
func hasNoCommand(r api.Record) bool { return len(r.Pids) == 0 }
func hasStarted(r api.Record) bool   { return !isPending(r) }
func isRunning(r api.Record) bool    { return r.State == api.Running }
func isSuspended(r api.Record) bool  { return r.State == api.Suspended }

// suggestLive offers the live jobs and steps that pass every test.
func suggestLive(tests ...func(api.Record) bool) suggester {
	return func(ctx context.Context) []cobra.Completion {
		records := liveRecords(ctx)
		for _, passes := range tests {
			records = slices.DeleteFunc(records, func(r api.Record) bool { return !passes(r) })
		}
		return describeIDs(records)
	}
}

// liveAndRecent returns all live jobs and steps, and the caller's latest finished ones.
func liveAndRecent(ctx context.Context) []api.Record {
	recent := api.Filter{Last: recentSuggestions}
	if uid := os.Geteuid(); uid != 0 {
		recent.UID = new(uint32(uid))
	}
	return askAll(func(manager *client.Client) []api.Record {
		records, _ := manager.List(ctx, api.Filter{})
		_ = manager.History(ctx, recent, func(record api.Record) error {
			records = append(records, record)
			return nil
		})
		return records
	})
}

func suggestLiveAndRecent(ctx context.Context) []cobra.Completion {
	return describeIDs(liveAndRecent(ctx))
}

func suggestRequeueable(ctx context.Context) []cobra.Completion {
	return describeIDs(slices.DeleteFunc(liveAndRecent(ctx), func(r api.Record) bool {
		return !mayControl(r) || !isMain(r) || !explain.WasSubmitted(r) || isPending(r)
	}))
}

// suggestNames leaves out a name that would act on the terminal or break the list.
func suggestNames(ctx context.Context) (names []cobra.Completion) {
	for _, r := range liveAndRecent(ctx) {
		if r.Name != "" && safetext.Line(r.Name) == r.Name && mayControl(r) {
			names = append(names, r.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// describeIDs offers each id once, with the state and the start of the command.
func describeIDs(records []api.Record) (ids []cobra.Completion) {
	seen := map[string]bool{}
	for _, r := range records {
		if r.Array != nil && !seen[r.Array.ID] {
			seen[r.Array.ID] = true
			ids = append(ids, cobra.CompletionWithDesc(r.Array.ID, fmt.Sprintf("array %.40s", safetext.Command(r.Command))))
		}
		if id := strings.TrimSuffix(r.ID, "."+api.MainStep); !seen[id] {
			seen[id] = true
			ids = append(ids, cobra.CompletionWithDesc(id, fmt.Sprintf("%s %.40s", r.State, safetext.Command(r.Command))))
		}
	}
	return ids
}

func suggestSignals(context.Context) (names []cobra.Completion) {
	for signal := unix.Signal(1); signal <= signals.Last; signal++ {
		if name := signals.Name(signal); name != "" {
			names = append(names, cobra.CompletionWithDesc(name, signal.String()))
		}
	}
	return names
}

// suggestStates leaves out the states that the command never sees.
func suggestStates(command string) suggester {
	var names []string
	for _, state := range api.States() {
		seen := true
		switch command {
		case "cancel", "top", "wait":
			seen = !state.Final()
		case "history":
			seen = state.Final()
		case "hold", "release":
			seen = state == api.Pending
		case "requeue":
			seen = state != api.Pending
		}
		if seen {
			names = append(names, string(state))
		}
	}
	return suggest(names...)
}

// suggestUsers offers the local accounts that can log in, and the owners of live
// jobs. Listing the name service could take minutes.
func suggestUsers(ctx context.Context) (names []cobra.Completion) {
	table, _ := os.ReadFile("/etc/passwd")
	for line := range strings.Lines(string(table)) {
		name, _, _ := strings.Cut(line, ":")
		if shell := filepath.Base(strings.TrimSpace(line)); strings.Count(line, ":") == 6 && shell != "nologin" && shell != "false" {
			names = append(names, name)
		}
	}
	seen := map[uint32]bool{}
	for _, record := range liveRecords(ctx) {
		if !seen[record.UID] {
			seen[record.UID] = true
			if account, err := users.LookupUID(ctx, record.UID); err == nil {
				names = append(names, account.Name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// suggestResources offers NAME and NAME:TYPE. A manager that is started on demand is usually
// not running, so this falls back to its configuration.
func suggestResources(ctx context.Context) []cobra.Completion {
	kinds := askAll(func(manager *client.Client) (kinds []string) {
		node, _ := manager.Node(ctx)
		for _, resource := range node.Gres {
			kinds = append(kinds, resource.Name, gres.Kind(resource.Name, resource.Type))
		}
		return kinds
	})
	if len(kinds) == 0 {
		settings, _ := config.LoadFiles(paths.Own().Config, false)
		for _, entry := range settings.Gres {
			kinds = append(kinds, entry.Name, gres.Kind(entry.Name, entry.Type))
		}
	}
	slices.Sort(kinds)
	return slices.Compact(kinds)
}

func suggestDisks(context.Context) (disks []cobra.Completion) {
	entries, _ := os.ReadDir("/sys/block")
	for _, entry := range entries {
		disks = append(disks, "/dev/"+entry.Name()+":")
	}
	return disks
}

func suggestChecks(context.Context) []cobra.Completion { return doctor.Checks() }

func suggestPrograms(prefix string) suggester {
	return func(context.Context) (names []cobra.Completion) {
		for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
			entries, _ := os.ReadDir(dir)
			for _, entry := range entries {
				if name := entry.Name(); strings.HasPrefix(name, prefix) && !entry.IsDir() {
					names = append(names, safetext.Line(name))
				}
			}
		}
		slices.Sort(names)
		return slices.Compact(names)
	}
}
