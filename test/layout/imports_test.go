package layout

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/stepmgr/stepmgr/"

// groups are the directories of internal/. Each may import only those before it.
var groups = []string{"base", "core", "config", "explain", "node", "server", "slurm", "cli"}

func groupOf(dir string) (group string, internal bool) {
	rest, internal := strings.CutPrefix(dir, "internal/")
	group, _, _ = strings.Cut(rest, "/")
	return group, internal
}

func TestAGroupImportsOnlyGroupsAboveIt(t *testing.T) {
	for dir, p := range packages(t) {
		group, internal := groupOf(dir)
		if !internal {
			continue
		} else if !slices.Contains(groups, group) {
			t.Errorf("%s is in none of the groups %v", dir, groups)
		}
		for _, path := range p.imports {
			other, internal := groupOf(strings.TrimPrefix(path, module))
			if internal && slices.Index(groups, other) > slices.Index(groups, group) {
				t.Errorf("%s imports %s", dir, path)
			}
		}
	}
}

// pure lists what the core may import besides itself.
var pure = []string{
	"cmp", "encoding/json", "errors", "fmt", "iter", "maps", "math", "math/bits", "reflect", "slices", "strconv", "strings", "time", "unicode/utf8", "unique",
	module + "api", module + "cgroup", module + "oomd", module + "internal/base/format/quantity", module + "internal/base/format/indices",
}

// impure lists the names in those packages that do I/O or read a clock.
var impure = map[string][]string{
	"cgroup": {"Dir", "StatDevice", "SignalEach", "Notify", "Tracker", "Controller"},
	"fmt":    {"Print", "Printf", "Println", "Scan", "Scanf", "Scanln"},
	"time":   {"Now", "Since", "Until", "After", "AfterFunc", "Sleep", "Tick", "NewTimer", "NewTicker", "Local", "LoadLocation"},
}

func TestTheCoreIsPure(t *testing.T) {
	for dir, p := range packages(t) {
		if group, internal := groupOf(dir); !internal || group != "core" {
			continue
		}
		for _, path := range p.imports {
			if !slices.Contains(pure, path) && !strings.HasPrefix(path, module+"internal/core/") {
				t.Errorf("%s imports %s", dir, path)
			}
		}
		files, _ := filepath.Glob(dir + "/*.go")
		for _, path := range files {
			if !strings.HasSuffix(path, "_test.go") {
				checkPure(t, path)
			}
		}
	}
}

func checkPure(t *testing.T, path string) {
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, path, nil, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.GoStmt, *ast.ChanType:
			t.Errorf("%s: the core has no goroutines and no channels", positions.Position(node.Pos()))
		case *ast.SelectorExpr:
			if from, ok := node.X.(*ast.Ident); ok && slices.Contains(impure[from.Name], node.Sel.Name) {
				t.Errorf("%s: %s.%s does I/O or reads a clock", positions.Position(node.Pos()), from.Name, node.Sel.Name)
			}
		}
	}
}
