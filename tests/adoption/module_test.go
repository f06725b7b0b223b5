package adoption_test

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/manual"
)

// shell runs a script in a folder, with further variables.
func shell(t *testing.T, dir, script string, variables ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, slices.Concat(os.Environ(), []string{"CGO_ENABLED=0"}, variables)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, &stderr)
	}
	return strings.TrimSpace(string(output))
}

func TestPackagesLinkOnlyWhatTheyNeed(t *testing.T) {
	const never = "modernc|glebarez|sqlite3|redis|zookeeper|cobra|prometheus|opentelemetry|docker|moby|testcontainers|lib/pq|gorm"
	for path, unwanted := range map[string]string{"sqllock": never + "|golang-migrate|robfig", "migrations": never + "|robfig", "reaper": never + "|golang-migrate"} {
		for dependency := range strings.Lines(shell(t, manual.Root, "go list -deps ./"+path)) {
			if regexp.MustCompile(unwanted).MatchString(dependency) {
				t.Errorf("%s links %s", path, dependency)
			}
		}
	}
}

// The README's commands, against a repository of the files as they are now.
func TestInstallsFromAGitURL(t *testing.T) {
	repository, app := t.TempDir(), t.TempDir()
	shell(t, manual.Root, `cp -R go.mod go.sum cmd dialect internal migrations reaper redis sqllock zk "$TO"`, "TO="+repository)
	// With a fixed date, the same files are the same version in the module cache.
	variables := []string{
		"GIT_CONFIG_GLOBAL=" + filepath.Join(t.TempDir(), "config"), "GIT_AUTHOR_DATE=2020-01-01T00:00:00Z", "GIT_COMMITTER_DATE=2020-01-01T00:00:00Z",
		"CHECKOUT=" + repository, "GOBIN=" + filepath.Join(app, "bin"), "XDG_STATE_HOME=" + t.TempDir(),
	}
	shell(t, repository, "git init -q -b main; git add .; git -c user.name=test -c user.email=test@example.invalid commit -qm test", variables...)
	example, err := os.ReadFile(filepath.Join(manual.Root, "docs/examples/flashsale/main.go"))
	check.OK(t, err)
	check.OK(t, os.WriteFile(filepath.Join(app, "main.go"), example, 0o600))

	blocks := strings.Split(strings.Join(manual.Section(t, "README.md", "Install"), "\n"), "```")
	get, build := strings.TrimPrefix(blocks[1], "sh"), strings.TrimPrefix(blocks[3], "sh")
	check.Equal(t, "the program's output", shell(t, app, "go mod init shop\n"+get+"go run -mod=mod .", variables...), "50 orders, 0 items left")
	shell(t, repository, build, variables...)

	for _, dir := range []string{app, repository} {
		check.Equal(t, "sqllock's output", shell(t, dir, "bin/sqllock run demo -- echo hello", variables...), "hello")
		shell(t, dir, "bin/sqllock-reaper --once --migrate --url sqlite://locks.db")
	}
	for _, name := range []string{"sqllock", "sqllock-reaper"} {
		if runtime.GOOS == "linux" {
			program, err := elf.Open(filepath.Join(repository, "bin", name))
			check.OK(t, err)
			check.Equal(t, name+" needs a dynamic linker", program.Section(".interp") != nil, false)
			check.OK(t, program.Close())
		}
	}
}
