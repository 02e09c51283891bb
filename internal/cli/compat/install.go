package compat

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// Installed describes a directory in which Install has made the links.
type Installed struct {
	Dir    string
	OnPath bool
	// Slurm is the path of a program elsewhere on the PATH that has one of the commands'
	// names and is not stepmgr. It is empty if there is none.
	Slurm string
}

// Install creates a link to stepmgr in a directory for each of Slurm's commands. It
// creates either all links or none.
func Install(dir string) (done Installed, err error) {
	program, err := os.Executable()
	if dir == "" {
		err = errors.New("DIR is empty; name a directory, such as ~/slurm-commands")
	} else if err == nil {
		done.Dir, err = filepath.Abs(dir)
	}
	if err != nil {
		return done, err
	}
	for _, name := range Names() {
		path := filepath.Join(done.Dir, name)
		if _, err := os.Lstat(path); err == nil && !linksToStepmgr(path, program) {
			return done, fmt.Errorf("%s exists and is no link to stepmgr, so nothing was changed; choose another directory", path)
		}
	}
	for _, entry := range filepath.SplitList(os.Getenv("PATH")) {
		if absolute, _ := filepath.Abs(entry); absolute == done.Dir || sameFile(entry, done.Dir) {
			done.OnPath = true
		} else if other := otherProgramIn(entry, program); other != "" && done.OnPath && done.Slurm == "" {
			return done, fmt.Errorf("links in %s would hide %s, which is probably Slurm's; choose a directory that is not on the PATH", done.Dir, other)
		} else if other != "" {
			done.Slurm = other
		}
	}
	if err := link(done.Dir, program); err != nil {
		return done, fmt.Errorf("%w; choose a directory that you may write to", err)
	}
	return done, nil
}

// linksToStepmgr reports whether path is a link to stepmgr, even to a copy that has since been moved.
func linksToStepmgr(path, program string) bool {
	target, err := os.Readlink(path)
	return err == nil && (filepath.Base(target) == "stepmgr" || sameFile(path, program))
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

func otherProgramIn(dir, program string) string {
	for _, name := range Names() {
		if path, err := exec.LookPath(dir + "/" + name); err == nil && !linksToStepmgr(path, program) {
			return path
		}
	}
	return ""
}

// link makes the links. If one fails, it removes those that it has added.
func link(dir, program string) (err error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	var added []string
	for _, name := range Names() {
		path := filepath.Join(dir, name)
		if sameFile(path, program) {
			continue
		} else if errors.Is(os.Remove(path), fs.ErrNotExist) {
			added = append(added, path)
		}
		if err := os.Symlink(program, path); err != nil {
			for _, path := range slices.Backward(added) {
				_ = os.Remove(path) // Only the first error is reported.
			}
			return err
		}
	}
	return nil
}
