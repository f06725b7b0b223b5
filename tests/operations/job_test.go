package operations_test

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/child"
	"github.com/locks/locks/tests/internal/commands"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

func number(t *testing.T, text string) int {
	t.Helper()
	n, err := strconv.Atoi(strings.TrimSpace(text))
	check.OK(t, err)
	return n
}

// running is false for a process that has ended, though nobody has reaped it.
func running(t *testing.T, pid int) bool {
	t.Helper()
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func needsProc(t *testing.T) {
	t.Helper()
	if !running(t, os.Getpid()) {
		t.Skip("there is no /proc to look at processes with")
	}
}

func TestStoppedRunEndsItsCommandBeforeTheLease(t *testing.T) {
	needsProc(t)
	t.Parallel()
	for _, stop := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGTTIN, syscall.SIGTTOU} {
		t.Run(stop.String(), func(t *testing.T) {
			t.Parallel()
			s, ctx := targets.Postgres.Fresh(t), check.Context(t)
			// The kernel drops TTIN and TTOU for a process group without a parent
			// in its session, so a shell with job control starts sqllock.
			sh := openShell(t, s)
			sh.enter(`sqllock run --lease 6s n -- sh -c 'trap "" TERM; setsid sleep 600 & echo "worker"=$!; wait' &`)
			worker := sh.await("worker=")
			sh.enter(`echo "run"=$!`)
			parent := sh.await("run=")
			check.OK(t, syscall.Kill(number(t, parent), stop))
			kit.Acquire(ctx, t, s.Locker(t), "n")
			check.Equal(t, "the worker runs beside the next holder", running(t, number(t, worker)), false)
			sh.enter(`fg; echo "code"=$?`)
			check.Equal(t, "exit code", sh.await("code="), "70")
		})
	}
}

func TestShortStopCostsNothing(t *testing.T) {
	t.Parallel()
	s := targets.SQLite.Fresh(t)
	p := holding(t, s, "n")
	p.Pause()
	run(t, 75, under(s, "true", "-w", "0.2", "n")...)
	p.Signal(syscall.SIGCONT)
	p.Proceed()
	_, code := p.Rest(t)
	check.Equal(t, "exit code", code, 0)
}

func TestCommandOutlastsItsFirstLease(t *testing.T) {
	kit.Each(t, []targets.Target{targets.Postgres}, func(t *testing.T, _ context.Context, s targets.Store) {
		check.Equal(t, "output", run(t, 0, under(s, "sleep 4; echo done", "--lease", "3", "n")...), "done\n")
	})
}

func TestLockIsHeldUntilEveryProcessIsGone(t *testing.T) {
	t.Parallel()
	s := targets.SQLite.Fresh(t)
	// Each worker ends when it may proceed.
	ends := func(p *child.Process, name string, want int) {
		run(t, 75, under(s, "true", "-w", "0.3", name)...)
		p.Proceed()
		output, code := p.Rest(t)
		check.Equal(t, "exit code", code, want)
		check.Contains(t, output, "finished")
		run(t, 0, under(s, "true", "-n", name)...)
	}
	p := start(t, under(s, `exec 3<&0; (trap 'echo winding; read line <&3; echo finished; exit' TERM; echo held; while :; do sleep 0.1; done) 2>/dev/null & wait`, "--kill-after", "2m", "term")...)
	p.Expect(t, "held")
	p.Signal(syscall.SIGTERM)
	p.Expect(t, "winding")
	ends(p, "term", 128+int(syscall.SIGTERM))

	p = start(t, under(s, `exec 3<&0; setsid sh -c 'read line <&3; echo finished' & exit 4`, "left")...)
	lineWith(t, p, "until the processes that it started")
	ends(p, "left", 4)
}

const stubborn = "trap '' TERM; sleep 600 & echo held; wait"

// The output ends only when the grandchild has died.
func TestKillAfterBoundsTheWindDown(t *testing.T) {
	t.Parallel()
	s := targets.SQLite.Fresh(t)
	p := start(t, under(s, stubborn, "--kill-after", "100ms", "n")...)
	p.Expect(t, "held")
	p.Signal(syscall.SIGTERM)
	_, code := p.Rest(t)
	check.Equal(t, "exit code", code, 128+int(syscall.SIGKILL))
	run(t, 0, under(s, "trap '' TERM; sleep 600 &", "--kill-after", "100ms", "-n", "n")...)
}

func TestCtrlCEndsALoopOfRuns(t *testing.T) {
	t.Parallel()
	for name, job := range map[string]string{
		"without the terminal": `echo "turn"=$0; exec sleep 600`,
		"with the terminal":    `stty sane; echo "turn"=$0; exec sleep 600`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, script := targets.SQLite.Fresh(t), filepath.Join(t.TempDir(), "loop")
			check.OK(t, os.WriteFile(script, []byte(`sqllock run n -- sh -c '`+job+`' 1; echo "next"=went-on`), 0o600))
			sh := openShell(t, s)
			sh.enter("bash " + script)
			sh.await("turn=")
			sh.enter("\x03")
			sh.enter(`echo "next"=$?`)
			check.Equal(t, "after Ctrl-C", sh.await("next="), "130")
			run(t, 0, under(s, "true", "-n", "n")...)
		})
	}
}

func TestBackgroundRunReadsOnceInTheForeground(t *testing.T) {
	needsProc(t)
	t.Parallel()
	sh := openShell(t, targets.SQLite.Fresh(t))
	sh.enter(`sqllock run n -- sh -c 'echo "pid"=$$; read line; echo "got"=$line' &`)
	pid := sh.await("pid=")
	check.Eventually(t, "the command to stop", func() bool {
		stat, _ := os.ReadFile("/proc/" + pid + "/stat")
		return strings.Contains(string(stat), ") T ")
	})
	sh.enter("fg\ntyped")
	check.Equal(t, "the line", sh.await("got="), "typed")
}

func TestKeyboardWorksAsWithoutSqllock(t *testing.T) {
	t.Parallel()
	sh := openShell(t, targets.SQLite.Fresh(t))
	// A reader that ignores TTIN fails unless it is in the foreground.
	sh.enter(`sqllock run n -- sh -c 'trap "" TTIN; trap "n=\$((n+1)); echo int=\$n" INT; trap "echo total=\$n; exit" USR1; echo "pid"=$$; while :; do read -r line && echo "got"=$line; done'`)
	sh.await("pid=")
	sh.enter("first")
	check.Equal(t, "the line", sh.await("got="), "first")
	sh.enter("\x1a") // Ctrl-Z
	sh.await("Stopped")
	sh.enter(`echo "run"=$(jobs -p); fg`)
	holder := number(t, sh.await("run="))
	sh.enter("second")
	sh.await("got=second")
	sh.enter("\x03")
	sh.await("int=")
	check.OK(t, syscall.Kill(holder, syscall.SIGUSR1)) // it follows any INT that sqllock passes on
	check.Equal(t, "signals from one Ctrl-C", sh.await("total="), "1")
}

// shell is an interactive bash on a terminal.
type shell struct {
	t        *testing.T
	terminal *os.File
	screen   *bufio.Scanner
}

func openShell(t *testing.T, s targets.Store) *shell {
	t.Helper()
	dir, err := commands.Dir()
	check.OK(t, err)
	cmd := exec.CommandContext(check.Context(t), "bash", "--norc", "--noediting", "-i")
	cmd.Env = []string{"PATH=" + dir + ":" + os.Getenv("PATH"), "HISTFILE=", "SQLLOCK_URL=" + s.URL}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGHUP) } // which it passes on to its jobs
	terminal, err := pty.Start(cmd)
	check.OK(t, err)
	t.Cleanup(func() {
		_ = cmd.Wait()
		_ = terminal.Close()
	})
	return &shell{t, terminal, bufio.NewScanner(terminal)}
}

func (sh *shell) enter(line string) {
	sh.t.Helper()
	_, err := sh.terminal.WriteString(line + "\n")
	check.OK(sh.t, err)
}

// await returns what follows a marker on the next line that has it.
func (sh *shell) await(marker string) string {
	sh.t.Helper()
	var seen []string
	for sh.screen.Scan() {
		if _, rest, found := strings.Cut(sh.screen.Text(), marker); found {
			return rest
		}
		seen = append(seen, sh.screen.Text())
	}
	sh.t.Fatalf("the terminal showed %q, without %q", seen, marker)
	return ""
}
