package job

import (
	"encoding/gob"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/locks/locks/cmd/internal/cli"
)

const (
	// KeepCommand is the hidden subcommand that must pass its arguments to [Keep].
	KeepCommand = "__keep"
	// windDown is how long the other processes have, by default, once a signal
	// has ended the command.
	windDown = 10 * time.Second
	// lookPause is the longest sleep, since timers stand still while the machine
	// is suspended.
	lookPause = 100 * time.Millisecond
)

// instant is a reading of a clock that all processes share. A length of time
// would not do in an order: its sender may be stopped before it writes.
type instant time.Duration

const never instant = math.MaxInt64

func now() instant {
	var t unix.Timespec
	_ = unix.ClockGettime(clock, &t) // fails only for an unknown clock
	return instant(t.Nano())
}

func (i instant) add(d time.Duration) instant { return i + min(instant(d), never-i) }

// order is what the holder tells the keeper.
type order struct {
	Term, Kill instant // when to send those signals, unless a later order comes
	Lost       bool
	Grace      time.Duration  // from TERM to KILL after a loss
	Signal     syscall.Signal // to pass on, unless zero
	Typed      bool           // the caller's process group has had it already
}

// result is the keeper's one answer.
type result struct {
	Code        int
	Failure     string // why the command did not run to its end
	Overdue     bool   // no order came in time
	Interrupted bool   // INT was passed on
}

type keeper struct {
	Command
	result
	order       order
	pid, caller int     // the command, or 0 once it has exited; the caller's process group
	asked       bool    // it was told to stop
	terminated  bool    // it has had TERM
	kill        instant // apart from the order's
	notice      instant // when to say why the lock is still held
}

// Keep is the keeper's side. Its argument is the number of the holder's socket.
func Keep(args []string) error {
	fd, err := strconv.Atoi(strings.Join(args, " "))
	if err != nil {
		return cli.Usage("%s is for sqllock's own use", KeepCommand)
	}
	runtime.LockOSThread() // Linux ties the command's life to the thread that starts it
	syscall.CloseOnExec(fd)
	// The holder passes signals on, so a copy that comes here is dropped.
	catch(make(chan os.Signal, 1), append(passedOn, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU, syscall.SIGPIPE)...)
	line := os.NewFile(uintptr(fd), "holder")
	input := gob.NewDecoder(line)
	k := &keeper{caller: syscall.Getpgrp(), kill: never, notice: never}
	if input.Decode(&k.Command) != nil || input.Decode(&k.order) != nil {
		return cli.Exit{Code: cli.ExitLost}
	}
	orders := make(chan order)
	go func() { // it ends with the process
		defer close(orders)
		for o := (order{}); input.Decode(&o) == nil; o = (order{}) {
			orders <- o
		}
	}()
	k.run(orders)
	if gob.NewEncoder(line).Encode(k.result) != nil {
		killAll(nil) // a dead holder sets no daemon free
	}
	return nil
}

// launch starts the command, and leaves the caller's session, so that what kills
// the caller's whole group spares the keeper. On a terminal the command stays
// behind, so that it shares the keyboard and job control with its pipeline.
// Elsewhere it comes along, so that a signal to that group reaches it only once.
func (k *keeper) launch() (err error) {
	if err := adoptOrphans(); err != nil {
		return err
	}
	if has, _ := terminal(); !has {
		_, _ = syscall.Setsid() // fails only for the leader of a group
	}
	k.pid, err = k.start()
	_, _ = syscall.Setsid()
	return err
}

// run returns once the command's processes are gone, or are to be left.
func (k *keeper) run(orders <-chan order) {
	if k.order.Lost || now() >= k.order.Term {
		k.result = result{Code: cli.ExitLost, Failure: "the lease was nearly over before the command could start; give a longer --lease"}
		return
	}
	children := make(chan os.Signal, 1)
	catch(children, syscall.SIGCHLD)
	if err := k.launch(); err != nil {
		k.result = k.failed(err)
		return
	}
	for {
		if reap(k.ended) && len(descendants()) == 0 || k.pid == 0 && k.LeaveDaemons && !k.asked {
			return
		}
		if k.pid == 0 && (k.asked || k.KillAfter >= 0) {
			k.end(windDown)
		}
		t := now()
		if t >= k.order.Term && !k.order.Lost && !k.Overdue {
			k.Overdue = true
			k.end(time.Duration(k.order.Kill - t))
		}
		wake := min(k.order.Kill, k.kill)
		switch {
		case t >= k.order.Kill:
			killAll(nil)
			return
		case t >= k.kill: // the lock is kept for as long as any survives
			send(syscall.SIGKILL, descendants())
			wake = min(k.order.Kill, t.add(lookPause))
		case t >= k.notice && !k.asked:
			k.notice = never
			go func() { // a full pipe must not hold up a deadline
				fmt.Fprintf(os.Stderr, "sqllock: the command has exited; holding %q until the processes that it started have (see --leave-daemons)\n", k.Lock)
			}()
		}
		if t < k.order.Term {
			wake = min(wake, k.order.Term)
		}
		select {
		case o, open := <-orders:
			if !open {
				killAll(nil)
				return
			}
			k.obey(o)
		case <-children:
		case <-time.After(min(lookPause, time.Duration(wake-now()))):
		}
	}
}

func (k *keeper) ended(pid int, status syscall.WaitStatus) {
	if pid == k.pid {
		k.pid, k.Code, k.notice = 0, exitCode(status), now().add(time.Second)
		k.asked = k.asked || status.Signaled()
	}
}

func (k *keeper) obey(o order) {
	k.order = o
	if o.Lost {
		k.end(o.Grace)
	}
	if o.Signal == 0 {
		return
	}
	to := slices.DeleteFunc(descendants(), func(p process) bool { return o.Typed && p.group == k.caller })
	send(o.Signal, to)
	if o.Signal == syscall.SIGUSR1 || o.Signal == syscall.SIGUSR2 {
		return
	}
	send(syscall.SIGCONT, to)
	k.asked = true
	k.Interrupted = k.Interrupted || o.Signal == syscall.SIGINT
	k.terminated = k.terminated || o.Signal == syscall.SIGTERM
	if k.KillAfter >= 0 {
		k.kill = min(k.kill, now().add(k.KillAfter))
	}
}

// end has KILL follow after --kill-after, or else grace. It sends TERM only
// once, since a second makes many programs give up on a clean end.
func (k *keeper) end(grace time.Duration) {
	if !k.terminated {
		all := descendants()
		send(syscall.SIGTERM, all)
		send(syscall.SIGCONT, all) // the stopped could not act on it
	}
	if k.KillAfter >= 0 && !k.Overdue {
		grace = k.KillAfter
	}
	k.asked, k.terminated, k.kill = true, true, min(k.kill, now().add(grace))
}
