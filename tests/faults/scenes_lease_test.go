package faults_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/locks/locks/reaper"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/faults/internal/history"
	"github.com/locks/locks/tests/faults/internal/worker"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/servers"
)

// leaseScenes are about who holds a name, and for how long.
var leaseScenes = []scene{
	{"slow grant", oneEntry, slowGrant},
	{"stale grant", all(keeps, oneEntry), staleGrant},
	{"slow renewal", oneEntry, slowRenewal},
	{"cut off", networked, cutOff},
	{"stalled successor", leased, stalledSuccessor},
	{"left alone", always, func(s *stage) { leftAlone(s, history.Exclusive) }},
	{"reader left alone", isTable, func(s *stage) { leftAlone(s, history.Reader) }},
	{"stalled waiter", ordered, stalledWaiter},
	{"distant waiter", all(ordered, networked), distantWaiter},
	{"distant reader", remoteTable, distantReader},
	{"full house", always, fullHouse},
	{"split servers", isRedlock, splitServers},
	{"forced out", leased, func(s *stage) { forcedOut(s, s.actor(), s.actor()) }},
	{"forced out by its own Locker", leased, func(s *stage) { a := s.actor(); forcedOut(s, a, a) }},
	{"swept", isSQL, swept},
	{"revoked holder", leased, revokedHolder},
	{"stale release", leased, staleRelease},
	{"abandoned acquire", oneEntry, abandonedAcquire},
	{"failed release", networked, failedRelease},
}

// outlast records the belief of h until it ends, while b takes the name over.
func (s *stage) outlast(h *worker.Hold, b *actor) {
	believing := s.meanwhile(func(context.Context) { h.Keep(4 * s.lease) })
	b.take(history.Exclusive, forever)
	<-believing
}

// The reply that grants a lease is slow, and nothing ever renews it.
func slowGrant(s *stage) {
	a, b, long := s.actor(), s.actor(), 2*s.lease
	held := a.proxies[0].HoldReply(carrying(s.name))
	defer held.Deliver()
	s.meanwhile(func(context.Context) {
		if within(long, held.Caught) {
			time.Sleep(long * 2 / 5)
		}
		held.Deliver()
	})
	call := a.Call(history.Exclusive, sqllock.WithLease(long), sqllock.WithoutRenewal())
	call.Fixed = true
	s.outlast(a.takeWith(call), b)
}

// The reply that grants a lease comes when that is over.
func staleGrant(s *stage) {
	a := s.actor()
	held := a.proxies[0].HoldReply(carrying(s.name))
	defer held.Deliver()
	w := a.ask(a.Call(history.Exclusive))
	s.await("a grant", held.Caught)
	time.Sleep(s.lease)
	held.Deliver()
	w.hold()
}

// Redis comes back from a crash with its stock settings, and so without its locks.
func stockRestart(s *stage) {
	a, b, server := s.actor(), s.actor(), s.site.servers[0]
	restart := func(command []string) {
		server.Crash()
		server.Command = command
		check.OK(s.t, server.Start())
	}
	h := a.take(history.Exclusive, sqllock.WithLease(30*time.Second))
	defer restart(server.Command)
	restart(slices.Concat(server.Command, servers.StockRedis))
	b.attempt(history.Exclusive, s.lease)
	h.Holds()
}

// A waiter is held up while the holder, in the same process, releases. It then
// gets a lease that nothing ever renews.
func stalledSuccessor(s *stage) {
	a, b, long := s.actor(), s.actor(), 2*s.lease
	first := a.take(history.Exclusive, forever)
	call := a.Call(history.Exclusive, sqllock.WithLease(long), sqllock.WithoutRenewal())
	call.Fixed = true
	call.Stall = func() {
		_ = a.Judge(first.Release(s.ctx))
		time.Sleep(long * 2 / 5)
	}
	s.outlast(a.takeWith(call), b)
}

// The reply to a renewal is slow, though not so slow that it is given up, and is
// the last that gets through.
func slowRenewal(s *stage) {
	a, b, long := s.actor(), s.actor(), 4*s.lease
	h := a.take(history.Exclusive, sqllock.WithLease(long))
	h.Keep(long / 2) // the first renewal may have to prepare a statement, or load a script
	held := a.proxies[0].HoldReply(nil)
	defer held.Deliver()
	s.await("a renewal", held.Caught)
	a.troubled()
	a.proxies.blackHole(true)
	cut := history.Now()
	time.Sleep(long / 5)
	held.Deliver()
	s.outlast(h, b)
	s.expect(h.Until <= cut+h.Lease(), history.ToldFirst, "it held %q for %v after it was cut off, on a lease of %v", s.name, h.Until-cut, h.Lease())
}

// A callback is cut off, and watches nothing but its contexts.
func cutOff(s *stage) {
	a, b := s.actor(), s.actor()
	call := a.Call(history.Exclusive)
	err := a.Locker.Do(s.ctx, s.name, func(ctx context.Context, lock *sqllock.Lock) error {
		h := call.Got(lock)
		a.troubled()
		a.proxies.blackHole(true)
		defer a.proxies.blackHole(false)
		b.take(history.Exclusive, forever)
		s.expect(ctx.Err() != nil && lock.Context().Err() != nil, history.ContextEnds,
			"the next holder has started, and the callback's context has %v and the lock's %v", ctx.Err(), lock.Context().Err())
		h.Holds()
		return nil
	})
	s.expect(errors.Is(err, sqllock.ErrLost), history.GoesOn, "Do returned %v after a loss", err)
	s.expect(errors.Is(err, sqllock.ErrExpired) || !isTable(s.backend), history.LossIsTold, "Do returned %v after its lease ran out", err)
}

// Nothing is wrong, for longer than a lease. The holder re-enters its lock first.
func leftAlone(s *stage, m history.Mode) {
	a, b := s.actor(), s.actor()
	h := a.take(m)
	inner, err := a.Locker.Acquire(h.Context(), s.name, a.Call(m, sqllock.Reentrant()).Options...)
	s.ok(err)
	s.ok(inner.Release(s.ctx))
	done := s.meanwhile(func(context.Context) { b.attempt(history.Exclusive, 3*s.lease/2) })
	h.Keep(8 * s.lease / 5)
	<-done
	h.Holds()
	s.ok(h.Release(s.ctx))
}

// churn has actors take and release the name without a pause, until stop is called.
func (s *stage) churn(m history.Mode, actors ...*actor) (stop func()) {
	var churning sync.WaitGroup
	ctx, cancel := context.WithCancel(s.ctx)
	for _, a := range actors {
		churning.Go(func() {
			for ctx.Err() == nil {
				h, err := a.Call(m).Acquire(ctx, s.name)
				if a.Judge(err) == nil {
					_ = a.Judge(h.Release(ctx))
				}
			}
		})
	}
	return func() {
		cancel()
		churning.Wait()
	}
}

// A waiter is in the queue, and is held up for less than its position lasts.
// Meanwhile the name is released, and a newcomer asks again and again.
func stalledWaiter(s *stage) {
	a, b := s.actor(), s.actor()
	h := b.take(history.Exclusive, forever)
	call := a.Call(history.Exclusive, forever)
	call.Stall = func() {
		ctx, cancel := context.WithTimeout(s.ctx, s.lease/2)
		defer cancel()
		err := h.Release(ctx)
		for passes := 0; err == nil && passes <= history.MaxPasses; passes++ {
			h, err = b.Call(history.Exclusive, forever).Acquire(ctx, s.name)
			if err == nil {
				err = h.Release(s.ctx)
			}
		}
		_ = b.Judge(err)
	}
	a.takeWith(call)
}

// A waiter is in the queue, and far away. Those who come later are near.
func distantWaiter(s *stage) {
	a, b, far := s.actor(), s.actor(), s.actor()
	h := a.take(history.Exclusive, forever)
	far.proxies.latency(s.lease / 10)
	call := far.Call(history.Exclusive, forever)
	served := s.meanwhile(func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, 4*s.lease)
		defer cancel()
		if h, err := call.Acquire(ctx, s.name); far.Judge(err) == nil {
			_ = far.Judge(h.Release(ctx))
		}
	})
	s.await("a position in the queue", call.Busy())
	defer s.churn(history.Exclusive, b)()
	s.ok(h.Release(s.ctx))
	defer s.churn(history.Exclusive, a)()
	<-served
}

// A reader far away renews while near ones come and go.
func distantReader(s *stage) {
	a, b, far := s.actor(), s.actor(), s.actor()
	h := far.take(history.Reader)
	far.proxies.latency(30 * time.Millisecond)
	defer s.churn(history.Reader, a, b)()
	h.Keep(6 * s.lease / 5)
}

// A holder is forced out, and its successor's grant is there to be mistaken for its own.
func forcedOut(s *stage, a, b *actor) {
	h := a.take(history.Exclusive)
	b.force(s.name)
	next := b.take(history.Exclusive)
	s.expect(!h.Keep(h.Lease()), history.ToldInTime, "it still holds %q, a lease after a forced release", s.name)
	next.Holds()
}

// The reaper passes over a name that is held.
func swept(s *stage) {
	a, b := s.actor(), s.actor()
	for _, m := range s.modes() {
		h := a.take(m, forever)
		_, err := reaper.New(b.DB, reaper.WithLogger(worker.Quiet)).Sweep(s.ctx)
		s.ok(err)
		_, err = b.Call(history.Exclusive, forever, sqllock.WithMaxWait(0)).Acquire(s.ctx, s.name)
		_ = b.Judge(err)
		h.Holds()
		s.ok(h.Release(s.ctx))
	}
}

// modes returns the ways in which the backend lets a name be held.
func (b *backend) modes() []history.Mode {
	if isTable(b) {
		return []history.Mode{history.Exclusive, history.Reader, history.Permit}
	}
	return []history.Mode{history.Exclusive}
}

// A holder is revoked. It is told, and the name stays its own meanwhile.
func revokedHolder(s *stage) {
	a, b := s.actor(), s.actor()
	h := a.take(history.Exclusive)
	a.troubled()
	s.ok(b.Locker.Revoke(s.ctx, s.name))
	waited := s.meanwhile(func(context.Context) { b.attempt(history.Exclusive, s.lease/2) })
	s.expect(!h.Keep(h.Lease()), history.ToldInTime, "it still holds %q, a lease after it was revoked", s.name)
	<-waited
}

// A name has no room left, and is asked for in each way, also by its holders' own Locker.
func fullHouse(s *stage) {
	a, b, modes := s.actor(), s.actor(), s.modes()
	for _, m := range modes {
		holds := []*worker.Hold{a.take(m, forever)}
		if m != history.Exclusive {
			holds = append(holds, b.take(m, forever))
		}
		for _, rival := range []*actor{a, b} {
			for _, wanted := range modes {
				call := rival.Call(wanted, forever, sqllock.WithMaxWait(0))
				if h, err := call.Acquire(s.ctx, s.name); rival.Judge(err) == nil {
					holds = append(holds, h)
				}
			}
		}
		if h := b.attempt(history.Exclusive, s.lease/4); h != nil { // unlike a try, it joins the queue
			holds = append(holds, h)
		}
		for _, h := range holds {
			h.Holds()
		}
		for _, h := range holds {
			s.ok(h.Release(s.ctx))
		}
	}
}

// The holder has a bare majority of the servers, and a rival reaches only the others.
func splitServers(s *stage) {
	a, b := s.actor(), s.actor()
	for i := range a.proxies {
		p := a.proxies[i]
		if i <= len(a.proxies)/2 {
			p = b.proxies[i]
		}
		p.Refuse(true)
		p.Reset()
	}
	h := a.take(history.Exclusive, forever)
	b.attempt(history.Exclusive, 2*s.lease)
	h.Holds()
}

// A holder that was forced out releases, in ignorance.
func staleRelease(s *stage) {
	a, b := s.actor(), s.actor()
	h := a.take(history.Exclusive, forever)
	b.force(s.name)
	next := b.take(history.Exclusive, forever)
	_ = a.Judge(h.Release(s.ctx))
	a.attempt(history.Exclusive, s.lease/4)
	next.Holds()
}

// A caller gives up between the grant and its reply.
func abandonedAcquire(s *stage) {
	a, b := s.actor(), s.actor()
	held := a.proxies[0].HoldReply(carrying(s.name))
	defer held.Deliver()
	waiting, giveUp := context.WithCancel(s.ctx)
	defer giveUp()
	returned := s.meanwhile(func(context.Context) {
		if h, err := a.Call(history.Exclusive, forever).Acquire(waiting, s.name); a.Judge(err) == nil {
			_ = a.Judge(h.Release(s.ctx))
		}
	})
	select {
	case <-held.Caught:
	case <-returned: // this backend sends no names
	}
	giveUp()
	within(s.lease/4, returned)
	held.Deliver()
	b.take(history.Exclusive, forever)
}

// The store is out of reach just when the holder releases.
func failedRelease(s *stage) {
	a, b := s.actor(), s.actor()
	h := a.take(history.Exclusive, forever)
	a.troubled()
	a.proxies.refuse(true)
	_ = a.Judge(h.Release(s.ctx))
	a.proxies.refuse(false)
	b.take(history.Exclusive, forever)
}
