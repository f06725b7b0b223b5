// Package child runs a function of a test binary in a process of its own, which
// the test can kill or pause.
package child

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"

	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/servers"
)

const roleVariable, inputVariable = "SQLLOCK_TEST_ROLE", "SQLLOCK_TEST_INPUT"

var roles = map[string]func(input string) error{}

// Role is a function that children run, with an input that travels as JSON.
type Role[T any] struct{ name string }

// Define makes a role. Call it in the declaration of a package's variable.
func Define[T any](name string, run func(T) error) Role[T] {
	roles[name] = func(text string) error {
		var input T
		if err := json.Unmarshal([]byte(text), &input); err != nil {
			return err
		}
		return run(input)
	}
	return Role[T]{name}
}

// Main plays the role and exits, if this process is a child. Call it first in
// TestMain.
func Main() {
	if run := roles[os.Getenv(roleVariable)]; run != nil {
		if err := run(os.Getenv(inputVariable)); err != nil {
			fmt.Fprintln(os.Stderr, "child:", err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

var stdin = bufio.NewReader(os.Stdin)

// Await waits, in a child, for [Process.Proceed].
func Await() { _, _ = stdin.ReadString('\n') }

// Process is a running child.
type Process struct {
	// Lines has what it prints, and is closed when it has ended. It must be read.
	Lines <-chan string
	// Wait returns its outcome, once Lines is closed.
	Wait func() error

	cmd   *exec.Cmd
	stdin io.Writer
}

// Start starts a child with extra variables, and kills it at the test's end.
func (r Role[T]) Start(t testing.TB, input T, variables ...string) *Process {
	t.Helper()
	text, err := json.Marshal(input)
	check.OK(t, err)
	self, err := os.Executable()
	check.OK(t, err)
	cmd := exec.Command(self)
	// The race detector would otherwise sleep for a second at the exit.
	cmd.Env = append(os.Environ(), roleVariable+"="+r.name, inputVariable+"="+string(text), "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	cmd.Env, cmd.Stderr = append(cmd.Env, variables...), os.Stderr
	return Start(t, cmd)
}

// Start is [Role.Start] for any command. If cmd has no Stderr, Lines has that too.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	lines := make(chan string, 1024)
	p := &Process{Lines: lines, Wait: sync.OnceValue(cmd.Wait), cmd: cmd}
	stdout, err := cmd.StdoutPipe()
	check.OK(t, err)
	if cmd.Stderr == nil {
		cmd.Stderr = cmd.Stdout
	}
	p.stdin, err = cmd.StdinPipe()
	check.OK(t, err)
	cmd.SysProcAttr = servers.ChildAttributes()
	check.OK(t, cmd.Start())
	go func() {
		defer close(lines)
		for reader := bufio.NewReader(stdout); ; {
			line, err := reader.ReadString('\n')
			if err != nil { // a line that a kill cut short was never said
				return
			}
			lines <- line[:len(line)-1]
		}
	}()
	t.Cleanup(func() {
		p.Signal(syscall.SIGKILL)
		_ = p.Wait()
		for range lines {
		}
	})
	return p
}

// Signal sends a signal, unless the child has ended.
func (p *Process) Signal(s syscall.Signal) { _ = p.cmd.Process.Signal(s) }

// Pause stops the child, and returns once all of its threads have stopped.
func (p *Process) Pause() {
	p.Signal(syscall.SIGSTOP)
	awaitStop(p.cmd.Process.Pid)
}

// Proceed ends one call of [Await].
func (p *Process) Proceed() { _, _ = io.WriteString(p.stdin, "\n") }

// Expect waits for the next line, which must be the given one.
func (p *Process) Expect(t testing.TB, want string) {
	t.Helper()
	if got := check.Receive(t, fmt.Sprintf("the line %q", want), p.Lines); got != want {
		t.Fatalf("the child said %q, want %q", got, want)
	}
}

// Rest waits for the child to end, and returns its further lines and its exit code.
func (p *Process) Rest(t testing.TB) (output string, code int) {
	t.Helper()
	done := make(chan struct{})
	go func() {
		defer close(done)
		for line := range p.Lines {
			output += line + "\n"
		}
		_ = p.Wait() // the code says it
	}()
	check.Receive(t, "the child to end", done)
	return output, p.cmd.ProcessState.ExitCode()
}
