// Package layout checks the rules that hold for the whole module.
package layout

import (
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

type goPackage struct {
	documented bool
	imports    []string
}

// packages reads all but tests, whatever their build tags, by directory.
func packages(t *testing.T) map[string]goPackage {
	t.Chdir("../..")
	found := map[string]goPackage{}
	err := filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || path[0] == '.' {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly|parser.ParseComments)
		if err != nil {
			return err
		}
		p := found[filepath.Dir(path)]
		p.documented = p.documented || file.Doc.Text() != ""
		for _, spec := range file.Imports {
			p.imports = append(p.imports, strings.Trim(spec.Path.Value, `"`))
		}
		found[filepath.Dir(path)] = p
		return nil
	})
	if err != nil || len(found["api"].imports) == 0 {
		t.Fatalf("cannot read the module: %v", err)
	}
	return found
}

func TestEveryPackageHasAComment(t *testing.T) {
	for dir, p := range packages(t) {
		if !p.documented {
			t.Errorf("%s has no package comment", dir)
		}
	}
}

func TestPublicPackagesImportNothingInternal(t *testing.T) {
	for dir, p := range packages(t) {
		if top, _, _ := strings.Cut(dir, "/"); slices.Contains([]string{"cmd", "internal", "test", "tools"}, top) {
			continue
		}
		for _, path := range p.imports {
			if strings.HasPrefix(path, "github.com/stepmgr/stepmgr/internal/") {
				t.Errorf("%s imports %s", dir, path)
			}
		}
	}
}
