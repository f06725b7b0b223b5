package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// All bugs share one build. A function with a bug starts with a copy of itself
// that has it, which runs if this variable names the bug. An embedded file has
// room at its end, and is overwritten in a copy of the program.
const bugVariable = "SQLLOCK_PLANTED_BUG"

var room = strings.Repeat(" ", 1000)

// overlay has the sources of the shared build that differ from the product's, by path.
type overlay map[string]string

func (o overlay) add(bug string, c change) error {
	if filepath.Ext(c.path) != ".go" {
		if o[c.path] = c.before + room; len(c.after) > len(o[c.path]) {
			return fmt.Errorf("%s grows by more than %d bytes", c.path, len(room))
		}
		return nil
	}
	if o[c.path] == "" {
		o[c.path] = c.before
	}
	var files [3]source
	for i, text := range []string{c.before, c.after, o[c.path]} {
		file, err := parser.ParseFile(token.NewFileSet(), c.path, text, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		files[i] = source{file, text}
	}
	before, after, shared := files[0], files[1], files[2]
	for i := len(before.Decls) - 1; i >= 0; i-- { // from the back, so that positions stay true
		if before.of(before.Decls[i]) == after.of(after.Decls[i]) {
			continue
		}
		fn, ok := after.Decls[i].(*ast.FuncDecl)
		if !ok {
			return fmt.Errorf("it changes %s outside a function", c.path)
		}
		call := "func() " + after.of(fn.Body) + "(); return"
		if fn.Type.Results != nil {
			call = "return func() " + after.of(fn.Type.Results) + after.of(fn.Body) + "()"
		}
		at := shared.Decls[i].(*ast.FuncDecl).Body.Lbrace - shared.FileStart + 1
		o[c.path] = fmt.Sprintf("%s\nif plantedBug == %q { %s }\n%s", o[c.path][:at], bug, call, o[c.path][at:])
	}
	o[filepath.Join(filepath.Dir(c.path), "planted.go")] = fmt.Sprintf("package %s\nimport \"os\"\nvar plantedBug = os.Getenv(%q)\n", before.Name, bugVariable)
	return nil
}

type source struct {
	*ast.File
	text string
}

func (s source) of(n ast.Node) string { return s.text[n.Pos()-s.FileStart : n.End()-s.FileStart] }

// build compiles the harness and the command into dir.
func (o overlay) build(dir string) error {
	replace := map[string]string{}
	for path, text := range o {
		replace[path] = filepath.Join(dir, fmt.Sprint(len(replace), "-", filepath.Base(path)))
		if err := os.WriteFile(replace[path], []byte(text), 0o600); err != nil {
			return err
		}
	}
	path := filepath.Join(dir, "overlay.json")
	text, err := json.Marshal(struct{ Replace map[string]string }{replace})
	if err = errors.Join(err, os.WriteFile(path, text, 0o600)); err != nil {
		return err
	}
	for _, args := range [][]string{
		{"test", "-c", "-vet=off", "-ldflags=-s -w", "-overlay", path, "-o", filepath.Join(dir, "harness"), "./faults"},
		{"build", "-C", "..", "-buildvcs=false", "-ldflags=-s -w", "-overlay", path, "-o", dir + "/", "./cmd/sqllock"},
	} {
		if output, err := exec.Command("go", args...).CombinedOutput(); err != nil {
			return fmt.Errorf("a bug no longer compiles: %w\n%s", err, output)
		}
	}
	return nil
}

// program returns the harness of dir, or a copy that has a bug's embedded files.
func program(dir, bug string, changes []change) (string, error) {
	path := filepath.Join(dir, "harness")
	if filepath.Ext(changes[0].path) == ".go" {
		return path, nil
	}
	program, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	for _, c := range changes {
		embedded := c.before + room
		at := bytes.Index(program, []byte(embedded))
		if at < 0 {
			return "", fmt.Errorf("the harness does not embed %s", c.path)
		}
		copy(program[at:at+len(embedded)], c.after+strings.Repeat(" ", len(embedded)))
	}
	path = filepath.Join(dir, bug)
	// A process that started meanwhile would keep the file open, and so from being run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return path, os.WriteFile(path, program, 0o700)
}
