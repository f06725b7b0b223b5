package sqllock

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/sqllock/driver"
)

const (
	balanceIdle = 400 * time.Millisecond // between the looks of a worker that has its share
	balanceBusy = 40 * time.Millisecond  // before the second look of one that has not
	balanceTake = 64                     // the most names that it tries at once
)

// errRebalanced is the cause of a context that Balance ends to give a name up.
var errRebalanced = fmt.Errorf("%w: Balance is giving the name up", ErrReleased)

// Balance keeps an even share of names among all callers with this group, and runs
// fn for each name that it holds, each in a goroutine of its own. It takes from 1 to
// 1,000 distinct names. To give one up, it ends that fn's context and waits for it,
// and logs what it returns unless that is the context's error. Each name is an
// ordinary lock, so no name is ever run twice at once.
//
// Shares are even within a second of a caller's coming or going, or a lease after a
// crash, and only the names that must move do. Callers with different lists of names,
// as in a rolling deploy, count as different groups, so that every name is still run.
//
// It returns as [Locker.Lead] does, once every fn has: with the result of the first
// fn that returns unasked and without a loss, when ctx ends or the Locker is closed,
// or with an error that shows that the call cannot work. It needs [Locker.Holders].
func (l *Locker) Balance(ctx context.Context, group string, names []string, fn func(context.Context, *Lock) error, opts ...Option) error {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if err := checkNames("balance", names); err != nil {
		return err
	}
	cfg, err := l.beginCallback(optHold, fn, opts)
	if err != nil {
		return fail("balance", group, err)
	}
	defer l.calls.Done()
	inspector, err := l.inspectorFor(group)
	if err != nil {
		return fail("balance", group, err)
	}
	around := enclosing(ctx)
	for _, name := range names {
		if _, err := l.reenter(ctx, around, name, cfg); err != nil { // which cfg does not allow
			return fail("balance", name, err)
		}
	}
	b := balancer{
		locker: l, inspector: inspector, cfg: cfg, group: group, names: names, badges: badgesOf(group, names), fn: fn,
		running: map[string]*shift{}, done: make(chan *shift, len(names)),
	}
	return b.run(ctx)
}

// badgesOf returns the locks by which the workers of a group see each other. Each
// holds one, and there are as many as names, since more workers would have no work.
func badgesOf(group string, names []string) []string {
	sum := sha256.Sum256([]byte(group + "\x00" + strings.Join(names, "\x00")))
	badges := make([]string, len(names))
	for i := range badges {
		badges[i] = fmt.Sprintf("sqllock:balance:%.100s:%x:%03d", group, sum[:6], i)
	}
	return badges
}

// balancer is one call of Balance. Only the goroutine of that call changes it.
type balancer struct {
	locker        *Locker
	inspector     driver.Inspector
	cfg           *config
	group         string
	names, badges []string // sorted
	fn            func(context.Context, *Lock) error

	badge   *claim            // nil while it stands by
	running map[string]*shift // by name
	done    chan *shift       // has room for every name
}

// shift is one run of fn for one name.
type shift struct {
	lock    *claim
	stop    context.CancelCauseFunc
	stopped bool

	// The outcome, for whoever has received the shift from done.
	lost bool
	err  error
}

func (b *balancer) run(ctx context.Context) (err error) {
	defer func() { err = errors.Join(err, b.leave(ctx)) }()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for hurry := balanceBusy; ; {
		select {
		case <-ctx.Done():
		case <-b.locker.closing:
		case <-timer.C:
			settled, err := b.adjust(ctx)
			switch {
			case err == nil && settled:
				hurry = balanceBusy
				timer.Reset(jitter(balanceIdle))
			case err == nil:
				timer.Reset(jitter(hurry))
				hurry = min(hurry*5/4, balanceIdle)
			case b.cfg.outlasts(ctx, err):
				b.cfg.warn(ctx, "balancing failed, and will go on", b.group, err)
				timer.Reset(b.cfg.retryPause())
			default:
				return fail("balance", b.group, err)
			}
		case s := <-b.done:
			if b.ending(ctx) != nil {
				b.done <- s // for leave
			} else if s.lost || s.stopped {
				if err := b.retire(s); err != nil && !s.lost {
					b.cfg.warn(ctx, "callback failed while its name was given up", s.lock.name(), err)
				}
			} else {
				delete(b.running, s.lock.name())
				return s.err
			}
		}
		if err := b.ending(ctx); err != nil {
			return fail("balance", b.group, err)
		}
	}
}

// ending says why the call must return, if it must.
func (b *balancer) ending(ctx context.Context) error {
	if ctx.Err() != nil {
		return ended(ctx)
	}
	select {
	case <-b.locker.closing:
		return ErrClosed
	default:
		return nil
	}
}

// retire forgets a shift that was told to end, and returns any error but that of its context.
func (b *balancer) retire(s *shift) error {
	delete(b.running, s.lock.name())
	asked := errors.Is(s.err, context.Canceled) || errors.Is(s.err, context.DeadlineExceeded) || errors.Is(s.err, ErrReleased)
	if asked && s.lock.lost() == nil {
		return nil
	}
	return s.err
}

// leave gives the badge up first, so that others take each name as it comes free.
func (b *balancer) leave(ctx context.Context) (err error) {
	for _, s := range b.running {
		s.stop(errRebalanced)
	}
	b.dropBadge(ctx)
	for len(b.running) > 0 {
		err = errors.Join(err, b.retire(<-b.done))
	}
	return err
}

func (b *balancer) dropBadge(ctx context.Context) {
	if b.badge != nil {
		_ = b.badge.conclude(ctx, nil) // no work ran under it
		b.badge = nil
	}
}

// adjust takes one step towards the worker's share, and reports whether it has that.
func (b *balancer) adjust(ctx context.Context) (settled bool, err error) {
	workers, err := inspect(ctx, b.inspector, b.badges)
	if err != nil {
		return false, err
	}
	slices.SortStableFunc(workers, func(x, y Info) int { return cmp.Compare(x.Token, y.Token) })
	rank := slices.IndexFunc(workers, func(w Info) bool {
		return b.badge != nil && b.badge.lost() == nil && w.Name == b.badge.name() && w.Token == b.badge.hold.grant.Token
	})
	share := 0
	if rank >= 0 {
		// The oldest workers have the names that are left over. So a newcomer raises
		// nobody's share, and one who leaves lowers nobody's.
		share = (len(b.names) - rank + len(workers) - 1) / len(workers)
	} else if free := unheld(b.badges, workers); len(free) > 0 || b.badge != nil {
		// It takes no name before its next look, which sees those who started with it.
		return false, b.takeBadge(ctx, free)
	}
	b.cfg.answered.Store(true)

	for _, s := range b.running {
		if !s.stopped && s.lock.lost() == nil {
			if share--; share < 0 {
				s.stopped = true
				s.stop(errRebalanced)
			}
		}
	}
	if share <= 0 {
		return true, nil
	}
	return b.take(ctx, share)
}

// unheld returns those of names that have no holder, in a random order.
func unheld(names []string, holders []Info) []string {
	held := map[string]bool{}
	for _, h := range holders {
		held[h.Name] = true
	}
	free := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return held[name] })
	rand.Shuffle(len(free), func(i, j int) { free[i], free[j] = free[j], free[i] })
	return free
}

func (b *balancer) takeBadge(ctx context.Context, free []string) (err error) {
	b.dropBadge(ctx)
	// A badge is renewed and unobserved, whatever the options say of the names.
	plain := &config{lease: b.cfg.lease, owner: b.cfg.owner, reporter: reporter{logger: b.cfg.logger}}
	for _, name := range free {
		if b.badge, err = b.locker.acquire(ctx, name, plain, time.Now()); !errors.Is(err, ErrLocked) {
			return err
		}
	}
	return nil
}

// take starts shifts for up to n free names, and reports whether it got that many.
func (b *balancer) take(ctx context.Context, n int) (enough bool, err error) {
	holders, err := inspect(ctx, b.inspector, b.names)
	if err != nil {
		return false, err
	}
	// A name that was lost is not taken again while its fn is still running.
	free := slices.DeleteFunc(unheld(b.names, holders), func(name string) bool { return b.running[name] != nil })
	for err == nil && n > 0 && len(free) > 0 {
		locks := make(claims, min(n, len(free), balanceTake))
		var tries errgroup.Group
		for i, name := range free[:len(locks)] {
			tries.Go(func() (err error) {
				if locks[i], err = b.locker.acquire(ctx, name, b.cfg, time.Now()); errors.Is(err, ErrLocked) {
					return nil
				}
				return err
			})
		}
		free, err = free[len(locks):], tries.Wait()
		for _, lock := range locks {
			if lock != nil {
				b.start(ctx, lock)
				n--
			}
		}
	}
	return n == 0, err
}

func (b *balancer) start(ctx context.Context, lock *claim) {
	ctx, stop := context.WithCancelCause(ctx)
	s := &shift{lock: lock, stop: stop}
	b.running[lock.name()] = s
	go func() {
		defer func() { b.done <- s }()
		defer stop(nil)
		s.lost, s.err = lock.term(ctx, b.fn)
	}()
}
