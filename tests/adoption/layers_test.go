package adoption_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/locks/locks/tests/internal/manual"
)

const module = "github.com/locks/locks"

// layers says which packages of the project each may import. The first row that
// matches a package applies. Every package may import sqllock/driver.
var layers = []struct{ packages, mayImport string }{
	{`cmd/.*|docs/.*`, `.*`},
	{`sqllock/(pgxlock|otellock|cronlock|drivertest)`, `sqllock|sqllock/internal/.*|dialect|internal/.*`},
	{`sqllock`, `sqllock/internal/.*|dialect|internal/.*`},
	{`sqllock/internal/(rowlock|advisory)`, `sqllock/internal/pin|dialect|internal/.*`},
	{`sqllock/internal/(table|pin)|migrations|reaper`, `dialect|internal/.*`},
	{`redis`, `redis/internal/.*|internal/.*`},
	{`zk`, `zk/internal/.*|internal/.*`},
	{`sqllock/memlock|(redis|zk)/internal/.*`, `internal/.*`},
	{`dialect`, `dialect/internal/.*|internal/.*`},
	{`dialect/internal/(postgres|mysql|sqlite)`, `dialect/internal/(catalog|steps|stmt)|internal/.*`},
	{`dialect/internal/(catalog|steps)`, `dialect/internal/stmt|internal/.*`},
	{`dialect/internal/stmt|internal/.*`, `internal/.*`},
	{`sqllock/driver`, ``},
}

func matches(pattern, path string) bool {
	return regexp.MustCompile("^(" + pattern + ")$").MatchString(path)
}

func allowedTo(path string) (pattern string, placed bool) {
	for _, layer := range layers {
		if matches(layer.packages, path) {
			return layer.mayImport + "|sqllock/driver", true
		}
	}
	return "", false
}

func TestImportsPointDown(t *testing.T) {
	listing := shell(t, manual.Root, `go list -f '{{.ImportPath}} {{join .Imports " "}}' ./...`)
	for line := range strings.Lines(listing) {
		paths := strings.Fields(line)
		from := strings.TrimPrefix(paths[0], module+"/")
		allowed, placed := allowedTo(from)
		if !placed {
			t.Errorf("%s is in no layer", from)
			continue
		}
		for _, path := range paths[1:] {
			to, ours := strings.CutPrefix(path, module+"/")
			host, _, _ := strings.Cut(path, "/")
			if ours && !matches(allowed, to) || from == "sqllock/driver" && strings.Contains(host, ".") {
				t.Errorf("%s may not import %s", from, to)
			}
		}
	}
}
