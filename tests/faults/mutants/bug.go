package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/locks/locks/tests/faults/internal/history"
)

// bug is a mistake that could have been made in the product: within functions of
// Go, or in an embedded file.
type bug struct {
	name  string
	place place
	edits []string
	check check
}

// place is where a bug's texts are.
type place struct {
	files   string // a pattern within one folder, from the project's root
	routine string // if set, only the routine of this step counts
}

func in(files string) place { return place{files: files} }

// swap lists pairs of texts. Wherever the first of a pair is, the second takes
// its place. In the first, words may be spaced in any way, and … is any text.
func swap(pairs ...string) []string { return pairs }

// check is the part of the harness that must catch a bug, by one of the rules.
type check struct {
	test  string
	rules []history.Rule
}

// harness is a scene, or the storm, of one site and backend.
func harness(backend, part string, rules ...history.Rule) check {
	return check{"TestHistories/" + backend + "/" + strings.ReplaceAll(part, " ", "_"), rules}
}

// change is a file before and after a bug.
type change struct{ path, before, after string }

// plant returns the files that the bug changes.
func (b bug) plant(root string) ([]change, error) {
	paths, err := filepath.Glob(filepath.Join(root, b.place.files))
	if err != nil {
		return nil, err
	}
	var changes []change
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		source, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		changes = append(changes, change{path, string(source), string(source)})
	}
	scope := regexp.MustCompile(`(?s).+`)
	if b.place.routine != "" {
		scope = regexp.MustCompile(`(?s)FUNCTION sqllock_` + b.place.routine + `_v\d+\(.*?\$\$;`)
	}
	for pair := range slices.Chunk(b.edits, 2) {
		words := strings.Join(strings.Fields(regexp.QuoteMeta(pair[0])), `\s+`)
		old, found := regexp.MustCompile(strings.ReplaceAll(words, "…", `(?s:.*?)`)), false
		for i, c := range changes {
			changes[i].after = scope.ReplaceAllStringFunc(c.after, func(text string) string { return old.ReplaceAllLiteralString(text, pair[1]) })
			found = found || changes[i].after != c.after
		}
		if !found {
			return nil, fmt.Errorf("it no longer applies: %s %s lacks %q", b.place.files, b.place.routine, pair[0])
		}
	}
	return slices.DeleteFunc(changes, func(c change) bool { return c.before == c.after }), nil
}

// judge reads the output of the harness, and returns the rule that caught the bug.
func (c check) judge(output string, failed bool) (history.Rule, error) {
	switch {
	case !failed && !strings.Contains(output, "--- PASS: "+c.test+" "):
		return "", fmt.Errorf("there is no test %s", c.test)
	case !failed:
		return "", fmt.Errorf("it survived %s", c.test)
	case strings.Contains(output, "--- FAIL: "+c.test+" "): // never so after a timeout
		for _, rule := range c.rules {
			if strings.Contains(output, "broken: "+string(rule)) {
				return rule, nil
			}
		}
	}
	return "", fmt.Errorf("%s did not fail with %q:\n%s", c.test, c.rules, output[max(0, len(output)-2000):])
}
