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
func (p *Payload) Tests(ctx context.Context) ([]string, error) {
	const format = `{{range .TestGoFiles}}{{$.Dir}}/{{println .}}{{end}}{{range .XTestGoFiles}}{{$.Dir}}/{{println .}}{{end}}`
	paths, err := p.goTool(ctx, "list", "-tags=guest", "-f", format, suitePackage)
	if err != nil {
		return nil, err
	}
	var names []string
	for path := range strings.Lines(paths) {
		file, err := parser.ParseFile(token.NewFileSet(), strings.TrimSpace(path), nil, parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		for _, decl := range file.Decls {
			if fn, ok := decl.(*ast.FuncDecl); ok && fn.Recv == nil && isTest(fn.Name.Name) {
				names = append(names, fn.Name.Name)
			}
		}
	}
	return names, nil
}

// isTest applies the naming rule of go test.
func isTest(name string) bool {
	rest, ok := strings.CutPrefix(name, "Test")
	first, _ := utf8.DecodeRuneInString(rest)
	return ok && rest != "Main" && !unicode.IsLower(first)
}
