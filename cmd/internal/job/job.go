// Package job runs the command of "sqllock run" so that none of its processes
// outlives the lock. It needs a Unix system.
//
// The command's parent is the keeper: a second process of this program, which
// on Linux adopts every orphan, so that whatever the command starts stays its
// descendant. The holder tells the keeper, again and again, by when they must
// all be gone. The keeper ends them by then, or at once if the holder dies. If
// the keeper dies, the holder inherits them, and ends them.
package job

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/locks/locks/cmd/internal/cli"
	"github.com/locks/locks/sqllock"
)

// Job takes the signals that are meant for a command, first while it waits for
// its lock and then while it runs.
type Job struct {
	signals   chan os.Signal
	waiting   context.Context
	interrupt context.CancelCauseFunc
	started   chan struct{} // closed to take the signals over from the wait
	handedOn  chan struct{} // closed once that is done
}

// New starts to take signals.
func New() *Job {
	j := &Job{signals: make(chan os.Signal, 16), started: make(chan struct{}), handedOn: make(chan struct{})}
	j.waiting, j.interrupt = context.WithCancelCause(context.Background())
	catch(j.signals, passedOn...)
	catch(make(chan os.Signal, 1), syscall.SIGPIPE) // a log line that nobody reads must not end the hold
	go func() {
		defer close(j.handedOn)
		select {
		case s := <-j.signals:
			j.interrupt(result{Code: 128 + int(s.(syscall.Signal)), Interrupted: s == syscall.SIGINT}.err())
		case <-j.started:
		case <-j.waiting.Done():
		}
	}()
	return j
}

// Waiting returns a context that a signal ends until the command starts. Its
// cause is the exit code for that signal.
func (j *Job) Waiting() context.Context { return j.waiting }

// Close stops taking signals.
func (j *Job) Close() {
	signal.Stop(j.signals)
	j.interrupt(nil)
}

// Run runs the command, once, and returns when all its processes are gone. If
// the lock is lost they get TERM, and KILL before the lease ends. A status other
// than 0 is a cli.Exit.
func (j *Job) Run(lock *sqllock.Lock, c Command) error {
	close(j.started)
	<-j.handedOn
	if err := cmp.Or(j.waiting.Err(), lock.Err()); err != nil {
		return err
	}
	// A shell that became this process may have left it children, as in ">(tee log)".
	strangers := descendants()
	keeper, line, err := startKeeper()
	if err != nil {
		return cannotRun(err).err()
	}
	defer func() { _ = line.Close() }()
	outcome, reported := j.attend(lock, c, keeper, line)
	_ = keeper.Kill() // which sets any daemons free
	state, _ := keeper.Wait()
	if !reported {
		killAll(strangers)
		outcome = result{Code: exitCode(state.Sys().(syscall.WaitStatus)), Failure: "the command's keeper has ended, so its processes were killed"}
	}
	if outcome.Overdue {
		return fmt.Errorf("hold %q: %w: sqllock was stopped for most of the lease", lock.Name(), sqllock.ErrLost)
	}
	// Ctrl-C reaches the command too, which may end before this process has heard of it.
	outcome.Interrupted = outcome.Interrupted || typed(syscall.SIGINT)
	return outcome.err()
}

// startKeeper returns the keeper, and a socket that only it has the other end of.
func startKeeper() (*os.Process, *os.File, error) {
	path, err := self()
	if err == nil {
		err = adoptOrphans()
	}
	if err != nil {
		return nil, nil, err
	}
	// The far end is inherited under a number that the caller's own files do not use.
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = syscall.Close(ends[1]) }()
	syscall.CloseOnExec(ends[0])
	// Its arguments name neither sqllock nor the command, so "pkill -f" of those spares it.
	keeper, err := os.StartProcess(path, []string{"keeper", KeepCommand, strconv.Itoa(ends[1])}, &os.ProcAttr{Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}})
	return keeper, os.NewFile(uintptr(ends[0]), "keeper"), err
}

// attend gives the keeper its orders until it has reported, or died.
func (j *Job) attend(lock *sqllock.Lock, c Command, keeper *os.Process, line *os.File) (outcome result, reported bool) {
	done := make(chan error, 1)
	go func() { done <- gob.NewDecoder(line).Decode(&outcome) }()
	orders := gob.NewEncoder(line)
	_ = orders.Encode(c) // a dead keeper shows in done

	tick := time.NewTicker(min(lock.Lease()/50, lookPause)) // no event tells of a renewal
	defer tick.Stop()
	var received syscall.Signal
	for lost := lock.Context().Done(); ; {
		o := deadlines(lock)
		o.Signal, o.Typed, received = received, typed(received), 0
		_ = keeper.Signal(syscall.SIGCONT) // stopped, it would keep no deadline
		_ = orders.Encode(o)
		select {
		case <-tick.C:
		case <-lost:
			lost = nil
		case s := <-j.signals:
			received = s.(syscall.Signal)
		case err := <-done:
			return outcome, err == nil
		}
	}
}

// deadlines is the order for the lease as it stands. The holder hears of a loss
// when the margin begins, so the keeper acts alone only if it has not.
func deadlines(lock *sqllock.Lock) order {
	start := now() // read first, so that a pause here errs on the safe side
	left, margin := lock.Left()
	lost := start + instant(left)
	return order{Term: lost + instant(margin/5), Kill: lost + instant(margin/2), Grace: lock.Lease() / 20, Lost: lock.Err() != nil}
}

// err is how this process is to end.
func (r result) err() error {
	exit := cli.Exit{Code: r.Code}
	switch {
	case r.Code == 0:
		return nil
	case r.Failure != "":
		exit.Err = errors.New(r.Failure)
	case r.Interrupted && r.Code == 128+int(syscall.SIGINT):
		// A shell goes on with its script after a command that only exits with 130.
		exit.Then = func() {
			signal.Reset(syscall.SIGINT)
			_ = syscall.Kill(os.Getpid(), syscall.SIGINT)
			time.Sleep(time.Second) // another thread may be the one that takes it
		}
	}
	return exit
}
