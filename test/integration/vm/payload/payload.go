// Package payload builds the checkout and installs the result in a guest.
package payload

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/test/integration/vm"
)

// Paths in the guest.
const (
	Program = "/usr/local/bin/stepmgr"
	Dir     = "/opt/stepmgr-test" // holds the suite, docs/ and any Debian package
	Suite   = Dir + "/suite.test"
)

const (
	suitePackage   = "./test/integration/suite"
	installTimeout = 3 * time.Minute
)

// Payload is a set of files to install.
type Payload struct {
	checkout string
	scratch  string
	files    map[string]string // host path by guest path
}

// Build compiles stepmgr, from the checkout around the working directory, into
// the directory scratch, and collects the docs and Debian packages.
func Build(ctx context.Context, scratch string) (*Payload, error) {
	p := &Payload{scratch: scratch}
	root, err := p.goTool(ctx, "list", "-m", "-f", "{{.Dir}}")
	if err != nil {
		return nil, err
	}
	p.checkout = strings.TrimSpace(root)
	p.files = map[string]string{Dir + "/docs": filepath.Join(p.checkout, "docs")}

	debs, err := filepath.Glob(filepath.Join(p.checkout, "dist", "*_amd64.deb"))
	if err != nil {
		return nil, err
	}
	for _, deb := range debs {
		p.files[path.Join(Dir, filepath.Base(deb))] = deb
	}
	if err := p.compile(ctx, Program, "./cmd/stepmgr", "build"); err != nil {
		return nil, err
	}
	return p, nil
}

// AddSuite compiles the tests that run inside the guest.
func (p *Payload) AddSuite(ctx context.Context) error {
	return p.compile(ctx, Suite, suitePackage, "test", "-c", "-tags=guest")
}

// Start returns a fresh machine with the files installed.
func (p *Payload) Start(ctx context.Context, g vm.Guest) (*vm.Machine, error) {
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
	// Stripping shortens the copy to the guest and keeps stack traces whole.
	if _, err := p.goTool(ctx, append(verb, "-trimpath", "-ldflags=-s -w", "-o", local, pkg)...); err != nil {
		return err
	}
	p.files[remote] = local
	return nil
}

func (p *Payload) goTool(ctx context.Context, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir = p.checkout
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH=amd64", "GOAMD64=v1")
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w\n%s", strings.Join(args, " "), err, &stderr)
	}
	return string(out), nil
}
