package operations_test

import (
	"context"
	"crypto/rand"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/child"
	"github.com/locks/locks/tests/internal/commands"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

// under is "sqllock run" of a shell script, with flags and a name.
func under(s targets.Store, script string, words ...string) []string {
	words = append([]string{"SQLLOCK_URL=" + s.URL, "SQLLOCK_STRATEGY=" + strings.ToUpper(s.Strategy), "sqllock", "run"}, words...)
	return append(words, "--", "sh", "-c", script)
}

// holding starts a run that ends when it may proceed.
func holding(t *testing.T, s targets.Store, words ...string) *child.Process {
	t.Helper()
	p := start(t, under(s, "echo held; read line", words...)...)
	p.Expect(t, "held")
	return p
}

func TestRunExcludesOnEveryBackend(t *testing.T) {
	kit.Each(t, targets.Backends, func(t *testing.T, ctx context.Context, s targets.Store) {
		name := rand.Text()
		first := start(t, under(s, "echo $SQLLOCK_TOKEN; read line; exit 7", name)...)
		token, err := strconv.ParseInt(check.Receive(t, "the token", first.Lines), 10, 64)
		check.OK(t, err)
		check.Contains(t, run(t, 75, under(s, "true", "--no-wait", name)...), "busy")
		run(t, 75, under(s, "true", "--wait", "50ms", name)...)
		first.Proceed()
		_, code := first.Rest(t)
		check.Equal(t, "exit code", code, 7)

		lock, err := s.Locker(t).TryAcquire(ctx, name)
		check.OK(t, err)
		if token <= 0 || lock.Token() <= token {
			t.Errorf("the token went from %d to %d", token, lock.Token())
		}
	})
}

func TestRunModes(t *testing.T) {
	t.Parallel()
	s := targets.SQLite.Fresh(t)
	holding(t, s, "--shared", "doc")
	run(t, 0, under(s, "true", "--shared", "--no-wait", "doc")...)
	run(t, 75, under(s, "true", "--no-wait", "doc")...)

	holding(t, s, "--limit", "2", "pool")
	holding(t, s, "--limit", "2", "pool")
	run(t, 75, under(s, "true", "--limit", "2", "--no-wait", "pool")...)
	run(t, 0, under(s, "true", "--limit", "3", "--no-wait", "pool")...)

	const halfCentury = "438000h" // so that no period ends during the test
	run(t, 3, under(s, "exit 3", "--once-per", halfCentury, "job")...)
	check.Equal(t, "the run after a failure", run(t, 0, under(s, "echo ran", "--once-per", halfCentury, "job")...), "ran\n")
	check.Contains(t, run(t, 0, under(s, "exit 1", "--once-per", halfCentury, "job")...), "skipped", "from 2019-12-20T00:00:00Z to 2069")
}

func TestRunKeepsAMinimumHold(t *testing.T) {
	kit.Each(t, []targets.Target{targets.Postgres, targets.SQLite}, func(t *testing.T, _ context.Context, s targets.Store) {
		run(t, 0, under(s, "true", "--min-hold", "1h", "--owner", "web-1", "n")...)
		check.Contains(t, run(t, 75, under(s, "true", "-n", "n")...), "web-1")
		check.Contains(t, run(t, 64, under(s, "true", "--min-hold", "2d", "other")...), "24h")
		holding(t, s, "-s", "doc")
		run(t, 0, under(s, "true", "-sn", "doc")...)
		run(t, 0, under(s, "true", "-s", "-w", "5", "doc")...)
	})
}

func TestRunPassesSignalsOn(t *testing.T) {
	t.Parallel()
	s := targets.SQLite.Fresh(t)
	p := start(t, under(s, "trap 'exit 9' USR1; echo held; sleep 600 & wait", "n")...)
	p.Expect(t, "held")
	waiting := start(t, under(s, "true", "n")...)
	l := s.Locker(t)
	check.Eventually(t, "the waiter", func() bool {
		infos, err := l.List(t.Context(), "n")
		return err == nil && len(infos[0].Waiters) == 1
	})
	waiting.Signal(syscall.SIGTERM)
	_, code := waiting.Rest(t)
	check.Equal(t, "the waiter's exit code", code, 128+int(syscall.SIGTERM))

	p.Signal(syscall.SIGUSR1)
	_, code = p.Rest(t)
	check.Equal(t, "exit code", code, 9)
	run(t, 0, under(s, "true", "--no-wait", "n")...)
}

func TestRunOnATerminal(t *testing.T) {
	t.Parallel()
	s, ctx := targets.SQLite.Fresh(t), check.Context(t)
	lock := kit.Acquire(ctx, t, s.Locker(t), "n", sqllock.WithOwner("web-1\x1b[2J"))
	cmd := command(t, under(s, "read line; echo got $line", "n")...)
	terminal, err := pty.Start(cmd)
	check.OK(t, err)
	defer func() { _ = terminal.Close() }()
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Signal(os.Kill) })()
	await := func(text string) {
		for seen, next := "", make([]byte, 1); !strings.Contains(seen, text); seen += string(next) {
			if _, err := terminal.Read(next); err != nil {
				t.Fatalf("the terminal showed %q, without %q", seen, text)
			}
		}
	}
	await(`waiting for "n", held by "web-1\x1b[2J"`)
	check.OK(t, lock.Release(ctx))
	_, err = terminal.WriteString("typed\n")
	check.OK(t, err)
	await("got typed")
	check.OK(t, cmd.Wait())
}

func TestNestedRunOfTheSameLockIsRefused(t *testing.T) {
	kit.Each(t, targets.Backends, func(t *testing.T, ctx context.Context, s targets.Store) {
		name, inner := rand.Text(), commands.Path(t, "sqllock")+" run -w 5 "
		check.Contains(t, run(t, 64, under(s, inner+"other"+name+" -- "+inner+name+" -- true", name)...), "already held")
		elsewhere := targets.SQLite.Fresh(t)
		run(t, 0, under(s, inner+"--strategy table --url '"+elsewhere.URL+"' "+name+" -- true", name)...)
		if s.Target == targets.Postgres {
			respelt := strings.Replace(s.URL, "127.0.0.1", "localhost", 1)
			run(t, 64, under(s, inner+"--url '"+respelt+"' -s "+name+" -- true", "-s", name)...)
		}
		// A daemon keeps its variables after the run that started it.
		left := strings.TrimSpace(run(t, 0, under(s, "echo SQLLOCK_HELD=$SQLLOCK_HELD", name)...))
		kit.Acquire(ctx, t, s.Locker(t), name)
		run(t, 75, append([]string{left}, under(s, "true", "-n", name)...)...)
	})
}

func TestRunEndsAtItsLongestHold(t *testing.T) {
	t.Parallel()
	s := targets.Postgres.Fresh(t)
	check.Contains(t, run(t, 70, under(s, stubborn, "--max-hold", "2s", "--lease", "1h", "n")...), "held for the 2s")
	run(t, 0, under(s, "true", "--max-hold", "1h", "-w", "10", "n")...)
	run(t, 64, under(s, "true", "--max-hold", "0", "n")...)
}

// No renewal is due before the command exits.
func TestRunReportsALossThatOnlyItsReleaseFinds(t *testing.T) {
	kit.Each(t, []targets.Target{targets.Postgres, targets.MySQL, targets.SQLite, onRedis}, func(t *testing.T, _ context.Context, s targets.Store) {
		for reason, words := range map[string][]string{"revoked": {"revoke"}, "forced": {"revoke", "--force"}} {
			name := rand.Text()
			p := holding(t, s, "--lease", "1h", name)
			on(t, s, 0, append(words, name)...)
			p.Proceed()
			output, code := p.Rest(t)
			check.Equal(t, "exit code", code, 70)
			if s.IsSQL() {
				check.Contains(t, output, reason)
			}
		}
	})
}
