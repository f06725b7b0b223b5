package sqllock

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"
)

// watchPatience is how long a watch bears an outage before it says so.
const watchPatience = 30 * time.Second

// Watch yields the holders of name now, as [Locker.Holders] does, and again
// whenever one has come, gone or been revoked. A renewal or a new waiter is no
// change. It may skip a state, but never the latest.
//
// It outlasts a store that is unavailable and, once the store has answered it,
// any other failure, which it logs. It yields [ErrUnavailable] once if the store
// does not answer at the start, or for 30 s on end, and yields the holders when
// the store is back, if the loop goes on. Any other error is the last thing that
// it yields, as are that of ctx and [ErrClosed].
//
// All watches of a process on one driver share one query, with 25 to 250 ms between
// rounds. What a watch yields may be out of date by then: only a lock excludes.
func (l *Locker) Watch(ctx context.Context, name string) iter.Seq2[[]Info, error] {
	return func(yield func([]Info, error) bool) {
		w, err := l.startWatch(ctx, name, false)
		if err != nil {
			yield(nil, fail("watch", name, err))
			return
		}
		defer w.stop()
		var last *sighting
		for {
			s := w.next(ctx)
			if last != nil && last.same(s) {
				continue
			}
			last = &s
			if !yield(slices.Clone(s.holders), fail("watch", name, s.err)) || s.final {
				return
			}
		}
	}
}

// sighting is what one round found out about one name.
type sighting struct {
	holders []Info
	err     error
	final   bool // err ends the watch
	wanted  bool // the name has a waiter, and the watch cares
}

func (s sighting) same(other sighting) bool {
	return s.final == other.final && s.wanted == other.wanted && (s.err == nil) == (other.err == nil) &&
		slices.EqualFunc(s.holders, other.holders, func(a, b Info) bool {
			return a.Token == b.Token && a.Owner == b.Owner && a.Revoked == b.Revoked
		})
}

// watch is one loop over Watch. The poller never waits for it.
type watch struct {
	locker  *Locker
	name    string
	waiters bool // the coming of a waiter is news
	warn    func(error)
	latest  chan sighting // has room for one, which the poller replaces
	stop    func()        // may be called more than once

	// The rest is the poller's.
	posted   *sighting
	answered time.Time
	failing  bool
}

// startWatch does not count as a call for longer than it runs, since Close must
// not wait for the body of a loop.
func (l *Locker) startWatch(ctx context.Context, name string, waiters bool) (*watch, error) {
	cfg, err := l.begin(optReport, nil)
	if err != nil {
		return nil, err
	}
	defer l.calls.Done()
	inspector, err := l.inspectorFor(name)
	if err != nil {
		return nil, err
	}
	w := &watch{locker: l, name: name, waiters: waiters, latest: make(chan sighting, 1)}
	w.warn = func(err error) { cfg.warn(ctx, "watch failed, and will go on", name, err) }
	p := joinPoller(w, inspector)
	w.stop = sync.OnceFunc(func() {
		p.leave(w)
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.watches, w)
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	l.watches[w] = struct{}{}
	return w, nil
}

func (w *watch) next(ctx context.Context) sighting {
	select {
	case s := <-w.latest:
		if ctx.Err() == nil {
			return s
		}
	case <-w.locker.closing:
		return sighting{err: ErrClosed, final: true}
	case <-ctx.Done():
	}
	return sighting{err: ended(ctx), final: true}
}

// post passes on the outcome of a round, if it is news.
func (w *watch) post(holders []Info, err error) {
	s := sighting{holders: holders, err: err, wanted: w.waiters && len(holders) > 0 && len(holders[0].Waiters) > 0}
	switch {
	case err == nil:
		w.answered, w.failing = time.Now(), false
	case w.answered.IsZero():
		s.final = !errors.Is(err, ErrUnavailable)
	case !w.failing:
		w.failing = true
		w.warn(err)
		return
	case time.Since(w.answered) < watchPatience:
		return
	case !errors.Is(err, ErrUnavailable):
		s.err = fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	if w.posted != nil && w.posted.same(s) {
		return
	}
	w.posted = &s
	select {
	case <-w.latest:
	default:
	}
	w.latest <- s
}
