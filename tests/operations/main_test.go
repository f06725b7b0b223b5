// Package operations_test tests what an operator runs: the migrations, the
// reaper and the two commands.
package operations_test

import (
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/child"
	"github.com/locks/locks/tests/internal/commands"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

var onRedis = targets.Target{Name: "redis", Kind: servers.Redis}

func TestMain(m *testing.M) {
	child.Main()
	for _, s := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(s) { // as under nohup; the commands would inherit that
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
	_, _ = commands.Dir() // before any test's clock starts; the tests report an error
	kit.Main(m)
}

// command is a program with arguments, after any variables as a shell takes them.
func command(t *testing.T, words ...string) *exec.Cmd {
	t.Helper()
	dir, err := commands.Dir()
	check.OK(t, err)
	at := slices.IndexFunc(words, func(w string) bool { return !strings.Contains(w, "=") })
	cmd := exec.Command(filepath.Join(dir, words[at]), words[at+1:]...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir()}, words[:at]...)
	return cmd
}

func start(t *testing.T, words ...string) *child.Process {
	t.Helper()
	return child.Start(t, command(t, words...))
}

// run returns what a command prints, and checks its exit code.
func run(t *testing.T, want int, words ...string) string {
	t.Helper()
	output, code := start(t, words...).Rest(t)
	if code != want {
		t.Fatalf("%q exited with %d, want %d:\n%s", words, code, want, output)
	}
	return output
}

// lineWith skips to the line that has the given text.
func lineWith(t *testing.T, p *child.Process, text string) string {
	t.Helper()
	for {
		switch line := check.Receive(t, text, p.Lines); {
		case line == "":
			t.Fatalf("the output ended without %q", text)
		case strings.Contains(line, text):
			return line
		}
	}
}
