package payload

import (
	"context"
	"go/ast"
	"go/parser"
	"go/token"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Tests returns the names of the suite's tests. It reads the source, because
// asking the binary would run its TestMain, which is meant for a guest.
// The tests that need the package absent come first, so that a machine does not
// install and purge it by turns.
func (p *Payload) Tests(ctx context.Context) ([]string, error) {
	const format = `{{range .TestGoFiles}}{{$.Dir}}/{{println .}}{{end}}{{range .XTestGoFiles}}{{$.Dir}}/{{println .}}{{end}}`
	paths, err := p.goTool(ctx, "list", "-tags=guest", "-f", format, suitePackage)
	if err != nil {
		return nil, err
	}
	var withoutPackage, others []string
	for path := range strings.Lines(paths) {
		file, err := parser.ParseFile(token.NewFileSet(), strings.TrimSpace(path), nil, parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		for _, decl := range file.Decls {
			if fn, ok := decl.(*ast.FuncDecl); ok && fn.Recv == nil && isTest(fn.Name.Name) {
				if mentions(fn, "onDemand") {
					withoutPackage = append(withoutPackage, fn.Name.Name)
				} else {
					others = append(others, fn.Name.Name)
				}
			}
		}
	}
	return append(withoutPackage, others...), nil
}

func mentions(fn *ast.FuncDecl, name string) bool {
	for node := range ast.Preorder(fn) {
		if ident, ok := node.(*ast.Ident); ok && ident.Name == name {
			return true
		}
	}
	return false
}

// isTest applies the naming rule of go test.
func isTest(name string) bool {
	rest, ok := strings.CutPrefix(name, "Test")
	first, _ := utf8.DecodeRuneInString(rest)
	return ok && rest != "Main" && !unicode.IsLower(first)
}
