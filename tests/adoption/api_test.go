package adoption_test

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/printer"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/manual"
)

var update = flag.Bool("update", false, "write api.txt anew")

// api.txt has a line for each name that applications import, and the hash of each
// migration. A name may change, with a step in CHANGELOG.md. A released migration never does.
func TestAPIAndMigrationsAreAsRecorded(t *testing.T) {
	var now []string
	check.OK(t, fs.WalkDir(os.DirFS(manual.Root), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.IsDir() && slices.Contains([]string{"internal", "cmd", "tests", "docs", ".git", "dialect", "driver", "drivertest"}, entry.Name()):
			return fs.SkipDir
		case strings.HasSuffix(path, ".sql"):
			text, err := os.ReadFile(filepath.Join(manual.Root, path))
			now = append(now, fmt.Sprintf("%s: sha256 %x", path, sha256.Sum256(text)))
			return err
		case strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go"):
			for _, line := range exports(t, filepath.Join(manual.Root, path)) {
				now = append(now, filepath.Dir(path)+": "+line)
			}
		}
		return err
	}))
	slices.Sort(now)

	text, err := os.ReadFile("api.txt")
	check.OK(t, err)
	kept := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	for _, line := range kept {
		switch {
		case slices.Contains(now, line):
		case strings.HasPrefix(line, "migrations/"):
			t.Errorf("a migration was edited; add another: %s", line)
		case !*update:
			t.Errorf("changed or removed; say so in CHANGELOG.md, and record it with -update: %s", line)
		}
	}
	if *update && !t.Failed() {
		check.OK(t, os.WriteFile("api.txt", []byte(strings.Join(now, "\n")+"\n"), 0o644))
		return
	}
	for _, line := range now {
		if !slices.Contains(kept, line) {
			t.Errorf("new, and to be recorded with -update: %s", line)
		}
	}
}

// exports lists what a file exports. A struct may gain fields, so each has a
// line. An interface may not gain methods, so it is one line.
func exports(t *testing.T, path string) (lines []string) {
	file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
	check.OK(t, err)
	ast.FileExports(file)
	show := func(node ast.Node) string {
		var b strings.Builder
		check.OK(t, printer.Fprint(&b, token.NewFileSet(), node))
		return regexp.MustCompile(`\s+`).ReplaceAllString(b.String(), " ")
	}
	for _, decl := range file.Decls {
		switch decl := decl.(type) {
		case *ast.FuncDecl:
			if decl.Body = nil; decl.Recv == nil {
				lines = append(lines, show(decl))
			} else if receiver := show(decl.Recv.List[0].Type); ast.IsExported(strings.TrimPrefix(receiver, "*")) {
				decl.Recv.List[0].Names = nil
				lines = append(lines, show(decl))
			}
		case *ast.GenDecl:
			var last ast.Expr // which later constants repeat
			for i, spec := range decl.Specs {
				switch spec := spec.(type) {
				case *ast.ValueSpec:
					line := decl.Tok.String() + " " + spec.Names[0].Name
					if len(spec.Values) > 0 {
						last = spec.Values[0]
					}
					if decl.Tok == token.CONST {
						line += " = " + strings.ReplaceAll(show(last), "iota", fmt.Sprint(i))
					}
					lines = append(lines, line)
				case *ast.TypeSpec:
					fields, ok := spec.Type.(*ast.StructType)
					if !ok {
						lines = append(lines, "type "+show(spec))
						continue
					}
					lines = append(lines, "type "+spec.Name.Name+" struct")
					for _, field := range fields.Fields.List {
						for _, name := range field.Names {
							lines = append(lines, "type "+spec.Name.Name+" struct, "+name.Name+" "+show(field.Type))
						}
					}
				}
			}
		}
	}
	return lines
}
