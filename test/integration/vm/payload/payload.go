// Package payload builds the checkout and installs the result in a guest.
package payload

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/test/integration/vm"
)

// Version is what the program and the package in a guest call themselves.
const Version = "0.0.0"

// Paths in the guest.
const (
	Program = "/usr/local/bin/stepmgr"
	Dir     = "/opt/stepmgr-test" // holds docs/ and the files below
	Suite   = Dir + "/suite.test"
	// Package is the Debian package in an amd64 guest.
	Package = Dir + "/stepmgr_" + Version + "_amd64.deb"
	// Failpoints is stepmgr built with the tag of that name.
	Failpoints = Dir + "/stepmgr-failpoints"
	// Race is stepmgr built with the race detector, after AddRace.
	Race = Dir + "/stepmgr-race"
)

const (
	suitePackage = "./test/integration/suite"
	// Stripping shortens the copy to the guest and keeps stack traces whole.
	linkerFlags    = "-s -w -X github.com/stepmgr/stepmgr/internal/base/version.Version=" + Version
	installTimeout = 3 * time.Minute
)

// Payload is a set of files to install.
type Payload struct {
	arch     string
	checkout string
	scratch  string
	files    map[string]string // host path by guest path
}

// Build is BuildFor amd64, which is what all guests but one are.
func Build(ctx context.Context, scratch string) (*Payload, error) {
	return BuildFor(ctx, "amd64", scratch)
}

// BuildFor compiles stepmgr, from the checkout around the working directory, into
// the directory scratch, packages it, and collects the docs.
func BuildFor(ctx context.Context, arch, scratch string) (*Payload, error) {
	p := &Payload{arch: arch, scratch: scratch}
	root, err := p.goTool(ctx, "list", "-m", "-f", "{{.Dir}}")
	if err != nil {
		return nil, err
	}
	p.checkout = strings.TrimSpace(root)
	p.files = map[string]string{Dir + "/docs": filepath.Join(p.checkout, "docs")}

	if err := p.compile(ctx, Program, "./cmd/stepmgr", "build"); err != nil {
		return nil, err
	}
	if err := p.compile(ctx, Failpoints, "./cmd/stepmgr", "build", "-tags=failpoints"); err != nil {
		return nil, err
	}
	// Always afresh: a package in dist/ may be of another tree.
	if err := p.Pack(ctx, "deb", Version, scratch); err != nil {
		return nil, err
	}
	deb := "stepmgr_" + Version + "_" + arch + ".deb"
	p.files[path.Join(Dir, deb)] = filepath.Join(scratch, deb)
	return p, nil
}

// Pack wraps the program in a "deb" or an "rpm" of that version, in a directory of the host.
func (p *Payload) Pack(ctx context.Context, format, version, dir string) error {
	pack := exec.CommandContext(ctx, filepath.Join(p.checkout, "scripts/package"), p.files[Program], version, p.arch, format, dir)
	if out, err := pack.CombinedOutput(); err != nil {
		return fmt.Errorf("scripts/package: %w\n%s", err, out)
	}
	return nil
}

// AddSuite compiles the tests that run inside the guest.
func (p *Payload) AddSuite(ctx context.Context) error {
	return p.compile(ctx, Suite, suitePackage, "test", "-c", "-tags=guest")
}

// AddRace compiles stepmgr with the race detector, which takes a C compiler.
func (p *Payload) AddRace(ctx context.Context) error {
	return p.compile(ctx, Race, "./cmd/stepmgr", "build", "-race", "-tags=netgo,osusergo")
}

// Start returns a fresh machine with the files installed.
func (p *Payload) Start(ctx context.Context, g vm.Guest) (*vm.Machine, error) {
	if g.Arch() != p.arch {
		return nil, fmt.Errorf("%s cannot run a build for %s", g.Name, p.arch)
	}
	m, err := vm.Start(ctx, g)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, installTimeout)
	defer cancel()
	for remote, local := range p.files {
		if err := m.Copy(ctx, local, remote); err != nil {
			m.Close()
			return nil, err
		}
	}
	return m, nil
}

// Prelude returns shell commands that set up a test's directory and variables.
func Prelude(g vm.Guest) string {
	prelude := "cd " + Dir + "; export"
	for _, variable := range g.Env() {
		prelude += " " + vm.Quote(variable)
	}
	return prelude + "; "
}

func (p *Payload) compile(ctx context.Context, remote, pkg string, verb ...string) error {
	local := filepath.Join(p.scratch, path.Base(remote))
	if _, err := p.goTool(ctx, append(verb, "-trimpath", "-ldflags="+linkerFlags, "-o", local, pkg)...); err != nil {
		return err
	}
	p.files[remote] = local
	return nil
}

func (p *Payload) goTool(ctx context.Context, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir = p.checkout
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+p.arch, "GOAMD64=v1")
	if slices.Contains(args, "-race") {
		cmd.Env = append(cmd.Env, "CGO_ENABLED=1")
	}
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w\n%s", strings.Join(args, " "), err, &stderr)
	}
	return string(out), nil
}
