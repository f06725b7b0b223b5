package job

import (
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/locks/locks/cmd/internal/cli"
	"github.com/locks/locks/sqllock"
)

const (
	// WindDown is how long the rest of a group has, by default, once a signal
	// has ended the command.
	WindDown = 10 * time.Second
	// killLimit ends the wait for processes that KILL does not remove: another
	// user's, or a zombie whose parent has left the group.
	killLimit = 5 * time.Second
)

// supervisor keeps one running command within its lock.
type supervisor struct {
	lock      *sqllock.Lock
	killAfter *time.Duration // nil for the defaults
	group     group
	watcher   *watcher
	tty       terminal

	ordered     order               // what the watcher was last told
	status      *syscall.WaitStatus // of the command, once it has exited
	stopped     bool                // a process of the group may be waiting for the terminal
	asked       bool                // a signal that means "stop" was passed on
	interrupted bool                // one of them was INT
	terminated  bool                // the group has had TERM
	overdue     bool                // the watcher was left without a new order for too long
	kill        instant
	notice      instant // when to say why the lock is still held
}

// deadlines is the order for the lease as it stands. The holder hears of a loss
// when a tenth of the lease is left, so the watcher acts only if it has not.
func (s *supervisor) deadlines() order {
	end := now() // read first, so that a pause here errs on the safe side
	left, margin := s.lock.Left()
	end += instant(left + margin)
	return order{group: s.group, term: end - instant(margin*4/5), kill: end - instant(margin/2)}
}

// supervise returns once the group is gone.
func (s *supervisor) supervise(signals <-chan os.Signal) {
	// No event tells of a renewal, of a shell's "fg", or of the end of a
	// process that is not our child.
	tick := time.NewTicker(min(s.lock.Lease()/50, 100*time.Millisecond))
	defer tick.Stop()
	for lost := s.lock.Context().Done(); ; {
		s.keepWatch()
		s.reap()
		if s.status != nil && (s.group.gone() || now() > s.kill.add(killLimit)) {
			return
		}
		s.act()
		select {
		case <-tick.C:
		case <-lost:
			lost = nil
			s.end(s.lock.Lease() / 20)
		case received := <-signals:
			s.pass(received.(syscall.Signal))
		}
	}
}

// keepWatch moves the watcher's deadlines on with each renewal.
func (s *supervisor) keepWatch() {
	if now() >= s.ordered.term { // this process was stopped, and the watcher has sent TERM
		s.overdue, s.terminated, s.kill = true, true, min(s.kill, s.ordered.kill)
	}
	s.ordered = s.deadlines()
	s.ordered.kill = min(s.ordered.kill, s.kill)
	if s.terminated && s.kill != never { // a second TERM makes many programs give up on a clean end
		s.ordered.term = never
	}
	if s.ordered.send(s.watcher.pipe) == nil {
		return
	}
	// The watcher has been killed or stopped. If none starts, the next turn tries again.
	if next, err := startWatcher(s.ordered); err == nil {
		s.watcher.dismiss()
		s.watcher = next
	}
}

// reap collects the news of every child: the command, and the orphans of its group.
func (s *supervisor) reap() {
	for {
		var status syscall.WaitStatus
		switch pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WUNTRACED, nil); {
		case pid <= 0:
			return
		case pid == s.watcher.process.Pid:
			_ = s.watcher.process.Kill() // if it was only stopped; keepWatch starts another
		case status.Stopped():
			s.stopped = true
		case pid == int(s.group):
			s.exited(status)
		}
	}
}

// exited decides how long what the command has left in its group may stay.
func (s *supervisor) exited(status syscall.WaitStatus) {
	s.status = &status
	if s.asked || s.terminated || status.Signaled() || s.killAfter != nil {
		s.end(WindDown)
	} else {
		s.notice = now().add(time.Second)
	}
}

// end sends TERM, once, and has KILL follow after --kill-after or else grace.
func (s *supervisor) end(grace time.Duration) {
	if !s.terminated {
		s.terminated = true
		s.group.terminate()
	}
	if s.killAfter != nil {
		grace = *s.killAfter
	}
	s.kill = min(s.kill, now().add(grace))
}

// act does what has come due.
func (s *supervisor) act() {
	if now() >= s.ordered.kill {
		s.kill = min(s.kill, s.ordered.kill)
		s.group.signal(syscall.SIGKILL)
	}
	if s.stopped && s.tty.lend(s.group) {
		s.stopped = false
	}
	if now() >= s.notice {
		s.notice = never
		fmt.Fprintf(os.Stderr, "sqllock: the command has exited; holding %q until the rest of process group %d has\n", s.lock.Name(), s.group)
	}
}

func (s *supervisor) pass(received syscall.Signal) {
	switch received {
	case syscall.SIGTSTP, syscall.SIGCHLD:
	case syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT:
		s.group.signal(received)
		s.group.signal(syscall.SIGCONT)
		s.asked = true
		s.interrupted = s.interrupted || received == syscall.SIGINT
		s.terminated = s.terminated || received == syscall.SIGTERM
		if s.status != nil {
			s.end(WindDown)
		} else if s.killAfter != nil {
			s.kill = min(s.kill, now().add(*s.killAfter))
		}
	default:
		s.group.signal(received)
	}
}

// outcome is how this process is to end. hadTerminal says whether the keyboard's
// signals went to the group alone.
func (s *supervisor) outcome(hadTerminal bool) error {
	code := s.status.ExitStatus()
	if s.status.Signaled() {
		code = 128 + int(s.status.Signal())
	}
	switch {
	case s.overdue:
		return fmt.Errorf("hold %q: %w: sqllock was stopped for most of the lease", s.lock.Name(), sqllock.ErrLost)
	case code == 0:
		return nil
	case code == interruptedCode && s.interrupted:
		return cli.Exit{Code: code, Then: func() { interrupt(os.Getpid()) }}
	case code == interruptedCode && hadTerminal && s.status.Signaled():
		// The script that called us is in our group, and missed the Ctrl-C.
		return cli.Exit{Code: code, Then: func() { interrupt(0) }}
	}
	return cli.Exit{Code: code}
}
