// Package released builds the last release from git's history, so that tests can
// compare the checkout with it.
package released

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Commit is the last release. What works there must keep working.
const Commit = "9aa928564252d231fce7f4b7b747a7498484dd36"

// Version is what the build of Commit calls itself. dpkg sorts it before the
// version that tests give the checkout, so installing that is an upgrade.
const Version = "0.0.0~released"

// versionVariable is where the linker puts the version in Commit.
const versionVariable = "github.com/stepmgr/stepmgr/internal/version.Version"

// Source returns a directory that holds the files of Commit.
func Source(ctx context.Context) (string, error) {
	return cached("source", func(dir string) error {
		root, err := run(ctx, ".", "git", "rev-parse", "--show-toplevel")
		if err == nil {
			_, err = run(ctx, root, "git", "cat-file", "-e", Commit+"^{commit}")
		}
		if err != nil {
			return fmt.Errorf("this checkout lacks the released commit %.7s; "+
				"use a git clone with its history, or in a shallow one run \"git fetch --unshallow\" (%w)", Commit, err)
		}
		archive := filepath.Join(dir, "source.tar")
		defer os.Remove(archive)
		if _, err = run(ctx, root, "git", "archive", "--output", archive, Commit); err != nil {
			return err
		}
		_, err = run(ctx, dir, "tar", "-xf", archive)
		return err
	})
}

// Program returns the path of the released stepmgr, built for this machine.
func Program(ctx context.Context) (string, error) {
	source, err := Source(ctx)
	if err != nil {
		return "", err
	}
	dir, err := cached("program", func(dir string) error {
		// These settings are those of the guests' builds, so that both share Go's build cache.
		_, err := run(ctx, source, "env", "CGO_ENABLED=0", "go", "build", "-trimpath", "-buildvcs=false",
			"-ldflags=-s -w -X "+versionVariable+"="+Version, "-o", dir, "./cmd/stepmgr")
		return err
	})
	return filepath.Join(dir, "stepmgr"), err
}

// BuildWith builds a program of one file with the packages of Commit, as one of its users would have.
func BuildWith(ctx context.Context, file, output string) error {
	source, err := Source(ctx)
	if err == nil {
		file, err = filepath.Abs(file)
	}
	if err == nil {
		_, err = run(ctx, source, "env", "CGO_ENABLED=0", "go", "build", "-trimpath", "-buildvcs=false", "-o", output, file)
	}
	return err
}

// Package returns the path of the released Debian package, made by the release's own scripts.
func Package(ctx context.Context) (string, error) {
	source, err := Source(ctx)
	if err != nil {
		return "", err
	}
	program, err := Program(ctx)
	if err != nil {
		return "", err
	}
	dir, err := cached("package", func(dir string) error {
		_, err := run(ctx, source, filepath.Join(source, "scripts/package"), program, Version, "amd64", "deb", dir)
		return err
	})
	return filepath.Join(dir, "stepmgr_"+Version+"_amd64.deb"), err
}

// cached returns a directory that fill has filled, now or in an earlier run.
func cached(name string, fill func(dir string) error) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	parent := filepath.Join(cache, "stepmgr", "released", Commit)
	dir := filepath.Join(parent, name)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return "", err
	}
	draft, err := os.MkdirTemp(parent, "draft-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(draft)
	if err := fill(draft); err != nil {
		return "", err
	}
	// Another run may have been quicker, with the same result.
	if err := os.Rename(draft, dir); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return dir, nil
}

func run(ctx context.Context, dir string, argv ...string) (string, error) {
	var stderr strings.Builder
	command := exec.CommandContext(ctx, argv[0], argv[1:]...)
	command.Dir, command.Stderr = dir, &stderr
	out, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", strings.Join(argv, " "), err, strings.TrimSpace(stderr.String()))
	}
	return strings.TrimSpace(string(out)), nil
}
