package operations_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/child"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

// scattering starts three workers that ignore TERM: in a group of their own, in
// a session of their own, and as an orphan. It prints their ids, and the keeper's.
const scattering = `echo $PPID; worker='trap "" TERM; echo $$; exec sleep 60 >&- 2>&-'
timeout 60 sh -c "$worker" & setsid sh -c "$worker" & (setsid sh -c "$worker" &); read line`

func TestNoDescendantOutlivesTheLock(t *testing.T) {
	t.Parallel()
	type scene struct {
		*testing.T
		store          targets.Store
		run            *child.Process
		holder, keeper int
	}
	for how, c := range map[string]struct {
		end  func(scene)
		code int
	}{
		"exit":               {func(s scene) { s.run.Proceed() }, 0},
		"TERM":               {func(s scene) { s.run.Signal(syscall.SIGTERM) }, 143},
		"HUP":                {func(s scene) { s.run.Signal(syscall.SIGHUP) }, 129},
		"KILL":               {func(s scene) { s.run.Signal(syscall.SIGKILL) }, -1},
		"KILL of the group":  {func(s scene) { check.OK(s, syscall.Kill(-s.holder, syscall.SIGKILL)) }, -1},
		"KILL of the keeper": {func(s scene) { check.OK(s, syscall.Kill(s.keeper, syscall.SIGKILL)) }, 137},
		"STOP":               {func(s scene) { s.run.Pause() }, 70},
		"revoke":             {func(s scene) { on(s.T, s.store, 0, "revoke", "n") }, 70},
		"revoke, keeper stopped": {func(s scene) {
			check.OK(s, syscall.Kill(s.keeper, syscall.SIGSTOP))
			on(s.T, s.store, 0, "revoke", "n")
		}, 70},
	} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			s, ctx := targets.Postgres.Fresh(t), check.Context(t)
			cmd := command(t, under(s, scattering, "--lease", "4s", "--kill-after", "100ms", "n")...)
			cmd.Path, cmd.Args = "/usr/bin/env", append([]string{"env", "setsid"}, cmd.Args...) // for a group of its own
			p := child.Start(t, cmd)
			var pids [4]int
			for i := range pids {
				pids[i] = number(t, check.Receive(t, "a process id", p.Lines))
			}
			c.end(scene{t, s, p, cmd.Process.Pid, pids[0]})
			kit.Acquire(ctx, t, s.Locker(t), "n")
			for _, worker := range pids[1:] {
				check.Equal(t, "a worker runs beside the next holder", running(t, worker), false)
			}
			p.Signal(syscall.SIGCONT)
			output, code := p.Rest(t)
			check.Equal(t, "exit code after "+output, code, c.code)
			if strings.HasPrefix(how, "revoke") {
				check.Contains(t, output, "revoked")
			}
		})
	}
}

func TestADaemonIsLeftOnlyIfAskedFor(t *testing.T) {
	t.Parallel()
	s := targets.SQLite.Fresh(t)
	const daemon = "setsid sleep 60 >&- 2>&- & echo $!"
	pid := number(t, run(t, 0, under(s, daemon, "--leave-daemons", "n")...))
	run(t, 0, under(s, "true", "-n", "n")...)
	check.Equal(t, "the daemon runs", running(t, pid), true)
	check.OK(t, syscall.Kill(pid, syscall.SIGKILL))

	p := start(t, under(s, daemon+"; wait", "--leave-daemons", "n")...)
	pid = number(t, check.Receive(t, "the worker", p.Lines))
	p.Signal(syscall.SIGTERM)
	p.Rest(t)
	check.Equal(t, "the worker of a command that was ended runs", running(t, pid), false)
}

func TestPasswordLeavesTheProcessList(t *testing.T) {
	kit.Each(t, []targets.Target{targets.Postgres}, func(t *testing.T, _ context.Context, s targets.Store) {
		url := s.With("sslpassword", "hunter2").URL
		for _, words := range [][]string{
			{"sqllock", "run", "--url", url, "a", "-c", "env >&2; echo ready $$ $PPID; read line"},
			{"sqllock", "--url=" + url, "run", "b", "-c", "echo ready $$ $PPID; read line"},
			{"sqllock-reaper", "--url", url},
		} {
			cmd := command(t, words...)
			p := child.Start(t, cmd)
			pids := []string{fmt.Sprint(cmd.Process.Pid)}
			for line := ""; !strings.Contains(line, "reaper started") && len(pids) == 1; {
				line = lineWith(t, p, "")
				check.Equal(t, "the password is in "+line, strings.Contains(line, "hunter2"), false)
				if rest, ready := strings.CutPrefix(line, "ready "); ready {
					pids = append(pids, strings.Fields(rest)...)
				}
			}
			for _, pid := range pids {
				listed, err := os.ReadFile("/proc/" + pid + "/cmdline")
				check.OK(t, err)
				check.Equal(t, fmt.Sprintf("the password is in %q", listed), strings.Contains(string(listed), "hunter2"), false)
			}
		}
	})
}
