// Package manual lets tests read the project's own pages, to hold them true.
package manual

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/locks/locks/tests/internal/check"
)

// Root is the top of the checkout, for a test in a folder of tests/.
const Root = "../.."

// Section returns the lines of a page under a heading, up to the next one.
func Section(t testing.TB, page, heading string) []string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(Root, page))
	check.OK(t, err)
	_, section, found := strings.Cut(string(text), "# "+heading+"\n")
	if !found {
		t.Fatalf("%s has no heading %q", page, heading)
	}
	section, _, _ = strings.Cut(section, "\n##")
	return strings.Split(section, "\n")
}

// Table returns the cells of the table in a section, with the header first.
func Table(t testing.TB, page, heading string) (rows [][]string) {
	t.Helper()
	for _, line := range Section(t, page, heading) {
		if strings.HasPrefix(line, "| ") {
			rows = append(rows, strings.Split(strings.Trim(line, "| "), " | "))
		}
	}
	return rows
}
