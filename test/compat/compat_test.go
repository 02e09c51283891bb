// Package compat checks that the checkout still has every name that the last
// release offered. test/integration checks an upgrade from that release.
package compat

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stepmgr/stepmgr/test/compat/released"
)

const checkout = "../.."

func releasedSource(t *testing.T) string {
	t.Helper()
	dir, err := released.Source(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func readManual(t *testing.T, root, page string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(root, "docs", page))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
