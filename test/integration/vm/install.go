package vm

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Install adds one of Debian's packages, with what it depends on, to this machine
// alone. That spares a test which needs one more program an image of its own.
// The guest has no route out, so the host downloads the files and caches them.
func (m *Machine) Install(ctx context.Context, name string) error {
	installed, err := m.Run(ctx, "cat /var/lib/dpkg/status")
	if err != nil {
		return err
	}
	downloads, err := cached(ctx, "packages/"+m.Guest.Name+"-"+name, []string{installed}, func(dir string) error {
		return download(ctx, m.Guest, name, installed, dir)
	})
	if err != nil {
		return fmt.Errorf("download %s: %w", name, err)
	}
	defer downloads.close()
	remote := "/var/tmp/debs-" + name
	if err := m.Copy(ctx, downloads.path("."), remote); err != nil {
		return err
	}
	if out, err := m.Run(ctx, fmt.Sprintf("dpkg --install %[1]s/*.deb && rm -r %[1]s", Quote(remote))); err != nil {
		return fmt.Errorf("install %s: %w\n%s", name, err, lastLines(out))
	}
	return nil
}

// download puts into dir the debs that a guest lacks for the package name.
// installed is the guest's /var/lib/dpkg/status.
func download(ctx context.Context, g Guest, name, installed, dir string) error {
	uri, err := mirror(ctx)
	if err != nil {
		return err
	}
	// apt gets a tree of its own, so that it neither reads nor changes the host's lists.
	tree, err := os.MkdirTemp("", "stepmgr-apt-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(tree)
	for path, text := range map[string]string{
		"sources.list": fmt.Sprintf("deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] %s %s main\n", uri, g.Suite),
		"status":       installed,
	} {
		if err := os.WriteFile(filepath.Join(tree, path), []byte(text), 0o644); err != nil {
			return err
		}
	}
	options := []string{
		"-oDir::Etc::SourceList=" + tree + "/sources.list", "-oDir::Etc::SourceParts=-",
		"-oDir::State=" + tree, "-oDir::State::status=" + tree + "/status",
		"-oDir::Cache=" + tree, "-oDir::Cache::archives=" + dir,
		"-oAPT::Architecture=" + g.Arch(), "-oAPT::Architectures=" + g.Arch(), "-oAcquire::Languages=none",
	}
	for _, verb := range []string{"update --error-on=any", "install --yes --download-only --no-install-recommends " + name} {
		if _, err := output(exec.CommandContext(ctx, "apt-get", append(strings.Fields(verb), options...)...)); err != nil {
			return err
		}
	}
	return nil
}
