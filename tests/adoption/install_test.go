package adoption_test

import (
	"debug/elf"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/manual"
)

// newcomer makes a repository of the files as they are now, outside the
// checkout. It returns that, and the variables of a user who has set up nothing.
func newcomer(t *testing.T) (repository string, variables []string) {
	kit.Slow(t)
	repository = t.TempDir()
	shell(t, manual.Root, `cp -R go.mod go.sum .gitignore cmd dialect docs internal migrations reaper redis sqllock tests zk "$TO"`, "TO="+repository)
	// With a fixed date, the same files are the same version in the module cache.
	variables = []string{
		"GIT_CONFIG_GLOBAL=" + filepath.Join(t.TempDir(), "config"), "GIT_AUTHOR_DATE=2020-01-01T00:00:00Z", "GIT_COMMITTER_DATE=2020-01-01T00:00:00Z",
		"CHECKOUT=" + repository, "XDG_STATE_HOME=" + t.TempDir(),
	}
	shell(t, repository, "git init -q -b main; git add .; git -c user.name=test -c user.email=test@example.invalid commit -qm test", variables...)
	return repository, variables
}

// install returns the README's steps for a module of one's own, and for a checkout.
func install(t *testing.T) (get, build string) {
	blocks := manual.Blocks(strings.Join(manual.Section(t, "README.md", "Install"), "\n"))
	if len(blocks) != 2 {
		t.Fatalf("the README has %d blocks of steps, and this test runs 2", len(blocks))
	}
	return blocks[0].Text, blocks[1].Text
}

func TestInstallsAsTheREADMESays(t *testing.T) {
	repository, variables := newcomer(t)
	app := t.TempDir()
	variables = append(variables, "GOBIN="+filepath.Join(app, "bin"))
	check.OK(t, os.WriteFile(filepath.Join(app, "main.go"), []byte(manual.Page(t, "docs/examples/flashsale/main.go")), 0o600))

	get, build := install(t)
	check.Contains(t, shell(t, app, "go mod init shop\n"+get+"go run .", variables...), "50 orders, 0 items left")
	shell(t, app, "go list -deps "+module+"/...", variables...) // no package lacks a module or a checksum
	check.Equal(t, "what the build leaves untracked", shell(t, repository, build+"git status --porcelain", variables...), "")
	check.Equal(t, "the global settings of git", shell(t, app, `cat "$GIT_CONFIG_GLOBAL" 2>/dev/null || true`, variables...), "")

	for _, dir := range []string{app, repository} {
		check.Equal(t, "sqllock's output", shell(t, dir, "bin/sqllock run --local demo -- echo hello", variables...), "hello")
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

func TestProgramOfTheREADMEBuilds(t *testing.T) {
	program := filepath.Join(t.TempDir(), "main.go")
	check.OK(t, os.WriteFile(program, []byte(manual.Blocks(manual.Page(t, "README.md"))[1].Text), 0o600))
	shell(t, manual.Root, `go vet "$PROGRAM"`, "PROGRAM="+program)
}

// One shell runs the page from top to bottom, and must print what the page shows.
func TestTutorial(t *testing.T) {
	_, variables := newcomer(t)
	var script, shown strings.Builder
	for _, block := range manual.Blocks(manual.Page(t, "docs/tutorial.md")) {
		switch block.Language {
		case "sh":
			script.WriteString(block.Text)
		case "go":
			script.WriteString("cat > main.go <<'END'\n" + block.Text + "END\n")
		case "text":
			script.WriteString("echo ---\n")
			shown.WriteString(block.Text + "---\n")
		default:
			t.Fatalf("a block of %q is neither a step nor its output", block.Language)
		}
	}
	check.Contains(t, shown.String(), "wrote", "died", "lost the lock")
	check.Equal(t, "the output", shell(t, t.TempDir(), script.String(), variables...), strings.TrimSpace(shown.String()))
}
