package manager

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/output"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

func outputBounds(settings config.Config) output.Bounds {
	return output.Bounds{StepBytes: settings.OutputMaxBytes, UserBytes: settings.OutputBytesPerUser, MaxAge: settings.OutputMaxAge}
}

// directOutput chooses the files of a detached step's tasks, and notes them for its record.
func (s *step) directOutput(start *startRequest, record api.Record, spawned *job.Spawned) error {
	named := hold.Files{Stdout: string(start.spec.Stdout), Stderr: string(start.spec.Stderr)}
	files := []hold.Files{named}
	if start.spec.Patterns {
		var err error
		if files, err = s.m.expandPatterns(start.ctx, named, record, start.tasks.Tasks); err != nil {
			return err
		}
	}
	var kept string
	if named.Stdout == "" {
		kept, spawned.Warnings = s.keepOutput(start.ctx, record)
	}
	detach := start.tasks.Detach
	for rank := range files {
		f := &files[rank]
		if f.Stdout = cmp.Or(f.Stdout, kept, os.DevNull); f.Stderr != "" && filepath.Clean(inDirectory(detach.Dir, f.Stderr)) == filepath.Clean(inDirectory(detach.Dir, f.Stdout)) {
			f.Stderr = ""
		}
	}
	// A kept file is new, so it needs no truncation. A truncation would count as a write, which
	// makes the keeper stat all of the user's live files.
	detach.Files, detach.Append = files, record.Attempt > 1 || (kept != "" && named.Stderr == "")
	spawned.Output, spawned.OutputKept = inDirectory(detach.Dir, files[0].Stdout), kept != ""
	if files[0].Stderr != "" {
		spawned.ErrorOutput = inDirectory(detach.Dir, files[0].Stderr)
	}
	return nil
}

// inDirectory makes a path absolute. It keeps "..", whose meaning depends on symbolic links.
func inDirectory(dir, path string) string {
	if !filepath.IsAbs(path) {
		path = dir + "/" + path
	}
	if slices.Contains(strings.Split(path, "/"), "..") {
		return path
	}
	return filepath.Clean(path)
}

// expandPatterns returns the files of each task, or one entry if all tasks have the same.
func (m *Manager) expandPatterns(ctx context.Context, named hold.Files, record api.Record, tasks int) (files []hold.Files, err error) {
	if max(len(named.Stdout), len(named.Stderr)) >= unix.PathMax {
		return nil, api.Errorf(api.InvalidArgument, "the path of an output file has more than %d bytes; choose a shorter one", unix.PathMax-1)
	}
	values := output.Values{Record: record, User: sync.OnceValue(func() string {
		login, _ := m.logins.Lookup(ctx, record.UID) // If the user has no name, the uid is used.
		return cmp.Or(login.Name, strconv.FormatUint(uint64(record.UID), 10))
	})}
	for size := 0; values.Rank < tasks; values.Rank++ {
		own := hold.Files{Stdout: values.Expand(named.Stdout), Stderr: values.Expand(named.Stderr)}
		if values.Rank == 1 && own == files[0] {
			break
		}
		if size += len(own.Stdout) + len(own.Stderr); size > api.MaxCommandBytes {
			return nil, api.Errorf(api.TooMany, "the paths of the tasks' output files take more than %d bytes; choose shorter ones", api.MaxCommandBytes)
		}
		files = append(files, own)
	}
	return files, nil
}

// keepOutput creates a file for the step's kept output, and returns its path. If that fails, it
// returns a warning, and the step runs with its output discarded.
func (s *step) keepOutput(ctx context.Context, record api.Record) (path string, warnings []string) {
	file, path, err := s.m.outputs.Create(ctx, record.UID, s.key)
	if err != nil {
		// A queued job has no caller to warn, and D-Bus has no place for warnings.
		s.log().Warn("the output is discarded", "error", err)
		return "", []string{"the output is discarded, unless you name a file with -o: " + err.Error()}
	}
	s.endOutputWithStep(file)
	return path, nil
}

// resumeOutput has the keeper bound the output of a step that an earlier manager has started.
func (s *step) resumeOutput(record api.Record) {
	if record.OutputKept {
		s.endOutputWithStep(s.m.outputs.Resume(record.UID, s.key))
	}
}

func (s *step) endOutputWithStep(file output.File) {
	context.AfterFunc(s.life, func() {
		// A manager that is halted leaves the file to the next one.
		if last, err := s.await(s.m.life, func(v *job.View) bool { return v.Phase == job.Done }); err == nil {
			s.m.outputs.End(file, last.Started)
		}
	})
}
