package vm

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
)

// Copy copies a file, or the contents of a directory, to the path remote,
// creating its parents. Every user of the guest can read the copy, and run it
// if the original is executable.
func (m *Machine) Copy(ctx context.Context, local, remote string) error {
	source, err := os.Open(local)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}

	var content io.Reader = source
	command := fmt.Sprintf("install -D -m %o /dev/stdin %s", info.Mode().Perm(), Quote(remote))
	if info.IsDir() {
		if content, err = archive(local); err != nil {
			return fmt.Errorf("archive %s: %w", local, err)
		}
		command = fmt.Sprintf("mkdir -p %[1]s && tar -x --no-same-owner -C %[1]s", Quote(remote))
	}
	if out, err := run(ctx, m.root, command+" && chmod -R a+rX "+Quote(remote), content); err != nil {
		return fmt.Errorf("copy %s: %w\n%s", local, err, out)
	}
	return nil
}

func archive(dir string) (io.Reader, error) {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	if err := w.AddFS(os.DirFS(dir)); err != nil {
		return nil, err
	}
	return &buf, w.Close()
}
