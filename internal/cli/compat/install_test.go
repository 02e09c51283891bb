package compat

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func count(dir string) int {
	entries, _ := os.ReadDir(dir)
	return len(entries)
}

func TestInstallCanBeRepeatedAndFollowsAMovedProgram(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new dir")
	t.Setenv("PATH", dir)
	_, err := Install(dir)
	must(t, err)
	must(t, os.Remove(dir+"/srun"))
	must(t, os.Symlink("/gone/stepmgr", dir+"/srun"))
	done, err := Install(dir)
	must(t, err)
	program, _ := os.Executable()
	for _, name := range Names() {
		if _, known := commandOf(name); !known || !sameFile(filepath.Join(dir, name), program) || !done.OnPath {
			t.Errorf("%s is no command, or no link to the program: %+v", name, done)
		}
	}
}

func TestInstallLeavesARealSlurmAlone(t *testing.T) {
	slurm, early, late := t.TempDir(), t.TempDir(), t.TempDir()
	must(t, os.WriteFile(slurm+"/srun", []byte("#!/bin/sh\n"), 0o755))
	t.Setenv("PATH", early+":"+slurm+":"+late)
	if _, err := Install(slurm); err == nil || !strings.Contains(err.Error(), "srun exists") || count(slurm) != 1 {
		t.Errorf("in Slurm's directory: %v, and %d files", err, count(slurm))
	}
	if _, err := Install(early); err == nil || !strings.Contains(err.Error(), "would hide "+slurm) || count(early) != 0 {
		t.Errorf("before it on the PATH: %v, and %d files", err, count(early))
	}
	if done, err := Install(late); err != nil || done.Slurm != slurm+"/srun" {
		t.Errorf("after it on the PATH: %+v, %v", done, err)
	}
}
