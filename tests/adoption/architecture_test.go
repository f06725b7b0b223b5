package adoption_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/manual"
)

func TestFilesThatTheArgumentNamesExist(t *testing.T) {
	for _, page := range []string{"architecture.md", "safety.md"} {
		text, err := os.ReadFile(filepath.Join(manual.Root, "docs", page))
		check.OK(t, err)
		paths := regexp.MustCompile("`([a-z/]+/[a-z0-9_.]+[.](?:go|sql))`").FindAllSubmatch(text, -1)
		if len(paths) == 0 {
			t.Errorf("%s names no file", page)
		}
		for _, path := range paths {
			if _, err := os.Stat(filepath.Join(manual.Root, string(path[1]))); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}
