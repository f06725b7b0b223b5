// Package job runs the command of "sqllock run" in a process group that does
// not outlive the lock. It needs a Unix system.
package job

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/locks/locks/cmd/internal/cli"
)

// Job is a command, and the signals that are meant for it.
type Job struct {
	cmd     *exec.Cmd
	signals chan os.Signal

	waiting   context.Context
	interrupt context.CancelCauseFunc
	started   chan struct{} // closed to take the signals over from the wait
	handedOn  chan struct{} // closed once that is done
}

// New looks the command up, so that a typing error takes no lock.
func New(argv []string) (*Job, error) {
	if _, err := exec.LookPath(argv[0]); err != nil {
		return nil, cannotRun(err)
	}
	j := &Job{
		cmd: exec.Command(argv[0], argv[1:]...), signals: make(chan os.Signal, 16),
		started: make(chan struct{}), handedOn: make(chan struct{}),
	}
	j.waiting, j.interrupt = context.WithCancelCause(context.Background())
	for _, s := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2} {
		if !signal.Ignored(s) { // under nohup the command must inherit that
			signal.Notify(j.signals, s)
		}
	}
	go func() {
		defer close(j.handedOn)
		select {
		case s := <-j.signals:
			j.interrupt(signalled(s.(syscall.Signal)))
		case <-j.started:
		case <-j.waiting.Done():
		}
	}()
	return j, nil
}

// Waiting returns a context that a signal ends until the command starts. Its
// cause is the exit code for that signal.
func (j *Job) Waiting() context.Context { return j.waiting }

// Close stops taking signals.
func (j *Job) Close() {
	signal.Stop(j.signals)
	j.interrupt(nil)
}

// Run runs the command, once, with one more variable. When lost is closed its
// group gets TERM, and after grace KILL. A status other than 0 is a cli.Exit.
func (j *Job) Run(lost <-chan struct{}, grace time.Duration, variable string) error {
	close(j.started)
	<-j.handedOn
	if err := j.waiting.Err(); err != nil {
		return err
	}
	watcher, err := startWatcher()
	if err != nil {
		return cannotRun(err)
	}
	defer watcher.dismiss()

	// If Ctrl-Z stopped this process, the command would go on without a lock.
	signal.Notify(j.signals, syscall.SIGTSTP, syscall.SIGCHLD, syscall.SIGWINCH)
	// Linux ties the command's life to that of the thread that starts it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	j.cmd.Stdin, j.cmd.Stdout, j.cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	j.cmd.Env, j.cmd.SysProcAttr = append(os.Environ(), variable), ownGroup()
	if err := j.cmd.Start(); err != nil {
		return cannotRun(err)
	}
	watcher.watch(j.cmd.Process.Pid)
	j.supervise(lost, grace)

	switch status := j.cmd.ProcessState.Sys().(syscall.WaitStatus); {
	case status.Signaled():
		return signalled(status.Signal())
	case status.ExitStatus() != 0:
		return cli.Exit{Code: status.ExitStatus()}
	}
	return nil
}

func (j *Job) supervise(lost <-chan struct{}, grace time.Duration) {
	group := group(j.cmd.Process.Pid)
	tty := openTerminal()
	defer tty.reclaim(group)
	exited := make(chan struct{})
	go func() {
		_ = j.cmd.Wait() // ProcessState has the outcome
		close(exited)
	}()
	for {
		select {
		case <-exited:
			return
		case <-lost:
			group.end(grace)
			<-exited
			return
		case s := <-j.signals:
			switch s {
			case syscall.SIGTSTP:
			case syscall.SIGCHLD:
				tty.lend(group)
			default:
				group.signal(s.(syscall.Signal))
			}
		}
	}
}

// group is the id of a process group.
type group int

// signal reports whether the group still has a process.
func (g group) signal(s syscall.Signal) bool { return syscall.Kill(-int(g), s) == nil }

func (g group) end(grace time.Duration) {
	g.signal(syscall.SIGTERM)
	g.signal(syscall.SIGCONT)
	// No event tells of the end of a process that is not our child.
	for start := time.Now(); g.signal(0); time.Sleep(time.Millisecond) {
		if time.Since(start) >= grace {
			g.signal(syscall.SIGKILL)
			return
		}
	}
}

// The codes below are those of a shell.

func signalled(s syscall.Signal) error { return cli.Exit{Code: 128 + int(s)} }

func cannotRun(err error) error {
	code := 126
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		code = 127
	}
	return cli.Exit{Code: code, Err: fmt.Errorf("cannot run the command: %w", err)}
}
