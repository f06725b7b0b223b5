package faults_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/faults/internal/history"
	"github.com/locks/locks/tests/faults/internal/worker"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/proxy"
)

// guardScenes are about what a holder can still do once its name has passed on.
var guardScenes = []scene{
	{"stale guard", isTable, func(s *stage) { staleGuard(s, history.Exclusive) }},
	{"stale reader", isTable, func(s *stage) { staleGuard(s, history.Reader) }},
	{"stale permit", isTable, func(s *stage) { staleGuard(s, history.Permit) }},
	{"open guard", isTable, func(s *stage) { openGuard(s, history.Exclusive) }},
	{"open reader", isTable, func(s *stage) { openGuard(s, history.Reader) }},
	{"open permit", isTable, func(s *stage) { openGuard(s, history.Permit) }},
	{"stuck guard", remoteTable, stuckGuard},
	{"live guard", remoteTable, liveGuard},
	{"early transaction", remoteTable, earlyTransaction},
	{"lost commit", remoteTable, lostCommit},
	{"stale tick", leased, staleTick},
	{"late acquire", all(leased, oneEntry), lateAcquire},
}

func (a *actor) begin() *sql.Tx {
	tx, err := a.DB.BeginTx(a.stage.ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	a.stage.ok(err)
	return tx
}

// write does the work of h under a guard, if it is let.
func (a *actor) write(h *worker.Hold) error {
	tx := a.begin()
	defer func() { _ = tx.Rollback() }()
	if err := h.Guard(a.stage.ctx, tx); err != nil {
		return err
	}
	a.stage.ok(h.Work(a.stage.ctx, tx))
	return tx.Commit()
}

// succeed forces the name's holders out, and takes it.
func (a *actor) succeed() *worker.Hold {
	a.force(a.stage.name)
	h := a.take(history.Exclusive, forever)
	if a.DB != nil {
		a.stage.ok(h.Read(a.stage.ctx))
	}
	return h
}

// The name passes on between the grant and the guard. It is guarded while the
// successor holds it, and again when it is held in the old way by someone new.
func staleGuard(s *stage, m history.Mode) {
	a, b := s.actor(), s.actor()
	h := a.take(m, forever)
	s.ok(h.Read(s.ctx))
	next := b.succeed()
	err := a.write(h)
	s.expect(err == nil || errors.Is(err, sqllock.ErrLost), history.KnownErrors, "%v", err)
	s.ok(b.write(next))
	s.ok(next.Release(s.ctx))

	h = a.take(m, forever)
	s.ok(h.Read(s.ctx))
	s.ok(b.succeed().Release(s.ctx))
	b.take(m, forever)
	err = h.InTx(s.ctx, a.DB, nil, func(context.Context, *sql.Tx) error { return nil })
	s.expect(err != nil, history.StaysGone, "InTx committed under %q, which others have held since", s.name)
}

// The lock ends between the guard and the commit.
func openGuard(s *stage, m history.Mode) {
	a, b := s.actor(), s.actor()
	h := a.take(m, forever)
	s.ok(h.Read(s.ctx))
	tx := a.begin()
	defer func() { _ = tx.Rollback() }()
	s.ok(h.Guard(s.ctx, tx))
	if networked(s.backend) { // on SQLite the release would wait for the commit
		s.ok(h.Release(s.ctx))
	}
	if m == history.Permit {
		var permits []*worker.Hold
		for range history.Permits {
			if permit := b.attempt(m, s.lease/3); permit != nil {
				permits = append(permits, permit)
			}
		}
		for _, permit := range permits {
			permit.Holds()
			s.ok(permit.Release(s.ctx))
		}
	}
	next := b.attempt(history.Exclusive, s.lease/3)
	if next == nil && networked(s.backend) { // a try waits for its answer, however slow the machine is
		var err error
		next, err = b.Call(history.Exclusive, forever, sqllock.WithMaxWait(0)).Acquire(s.ctx, s.name)
		_ = b.Judge(err)
	}
	if next != nil {
		s.ok(next.Read(s.ctx))
	}
	s.ok(h.Guarding(s.ctx, tx))
	s.ok(h.Work(s.ctx, tx))
	s.ok(tx.Commit())
}

// The name passes on between the callback of Once and the record of its tick.
func staleTick(s *stage) {
	a, b, tick := s.actor(), s.actor(), time.Now()
	var next *worker.Hold
	_, err := a.Once(s.ctx, s.name, tick, func(*worker.Hold) { next = b.succeed() }, forever)
	s.expect(err != nil, history.TickHolder, "Once succeeded on %q while another held it", s.name)
	s.expect(next != nil, history.GoesOn, "%v", err)
	s.ok(next.Release(s.ctx))
	for i := range 2 {
		ran, err := b.Once(s.ctx, s.name, tick, nothing, forever)
		s.ok(err)
		s.expect(ran || i > 0, history.TickHolder, "the tick of %q was recorded while another held it", s.name)
	}
}

// An acquire gets no reply, and its caller tries again. The first request
// arrives only when that grant has been forced out and another has come and gone.
func lateAcquire(s *stage) {
	a, b := s.actor(), s.actor()
	for _, busy := range []bool{false, true} {
		s.name, s.other = s.other, s.name
		h, held := a.acquireTwice(b, busy)
		if h == nil { // it reported the failure, as it may
			held.Deliver()
			continue
		}
		if a.DB != nil {
			s.ok(h.Read(s.ctx))
		}
		s.ok(b.succeed().Release(s.ctx))
		held.Deliver()
		within(s.lease, held.Answered)
		if a.DB != nil {
			s.expect(a.write(h) != nil, history.StaysGone, "a late request let %q be guarded again", s.name)
		} else {
			s.expect(h.Release(s.ctx) != nil, history.StaysGone, "a late request gave %q back to its old holder", s.name)
		}
	}
}

// acquireTwice holds back a request that would get the name, and hangs up on
// its sender. With busy, b has the name first, so that the sender is a waiter.
func (a *actor) acquireTwice(b *actor, busy bool) (h *worker.Hold, held *proxy.Held) {
	s, call := a.stage, a.Call(history.Exclusive, forever)
	var first *worker.Hold
	if busy {
		first = b.take(history.Exclusive, forever)
	} else {
		held = a.proxies[0].HoldRequest(carrying(s.name))
	}
	a.troubled()
	returned := s.meanwhile(func(ctx context.Context) {
		var err error
		h, err = call.Acquire(ctx, s.name)
		_ = a.Judge(err)
	})
	if busy {
		s.await("a position in the queue", call.Busy())
		held = a.proxies[0].HoldRequest(carrying(s.name))
		s.ok(first.Release(s.ctx))
	}
	select {
	case <-held.Caught:
		held.HangUp()
	case <-returned:
		held.Deliver() // called off
	}
	s.expect(within(s.soon(), returned), history.GoesOn, "an acquire whose connection was closed never returned")
	return h, held
}

// The lease ends under an open guard, whose holder goes on as if it had not.
func stuckGuard(s *stage) {
	a, b := s.actor(), s.actor()
	call := a.Call(history.Exclusive, sqllock.WithoutRenewal())
	call.Fixed = true
	tx := a.begin()
	defer func() { _ = tx.Rollback() }()
	h := a.takeWith(call)
	s.ok(h.Guard(s.ctx, tx))
	s.ok(h.ReadIn(s.ctx, tx))
	s.ok(b.take(history.Exclusive, forever).Read(s.ctx))
	if h.Guarding(s.ctx, tx) == nil && h.Pay(s.ctx, tx) == nil {
		_ = tx.Commit()
	}
}

// A guard stays open for longer than two leases, under a lock that is renewed.
func liveGuard(s *stage) {
	a, b := s.actor(), s.actor()
	h := a.take(history.Exclusive)
	tx := a.begin()
	defer func() { _ = tx.Rollback() }()
	s.ok(h.Guard(s.ctx, tx))
	b.attempt(history.Exclusive, 9*s.lease/4)
	s.expect(h.Holds(), history.KeepsLock, "it lost %q beside its own guard", s.name)
	s.ok(h.Guarding(s.ctx, tx))
	s.ok(tx.Commit())
}

// A transaction takes its snapshot while another holds the name: before its own
// request, while that waits, and while it waits for a name that goes round.
func earlyTransaction(s *stage) {
	a, b := s.actor(), s.actor()
	for _, level := range []*sql.TxOptions{{Isolation: sql.LevelRepeatableRead}, nil} {
		for _, waits := range []bool{false, true, true} {
			var w *wait
			first, call := b.take(history.Exclusive, forever), a.Call(history.Exclusive, forever)
			if waits {
				w = a.queue(call)
			}
			tx, err := a.BeginEarly(s.ctx, level)
			s.ok(err)
			s.ok(first.Read(s.ctx))
			s.ok(b.write(first))
			s.ok(first.Release(s.ctx))
			if !waits {
				w = a.ask(call)
			}
			h := w.hold()
			if err = h.Guard(s.ctx, tx); err == nil {
				s.ok(h.ReadIn(s.ctx, tx))
			}
			_ = tx.Rollback()
			s.expect(err == nil || errors.Is(err, sqllock.ErrUnavailable) && !errors.Is(err, sqllock.ErrLost), history.KnownErrors, "an old snapshot gave %v", err)
			s.ok(h.Read(s.ctx))
			s.ok(a.write(h))
			s.ok(h.Release(s.ctx))
		}
	}
}

// The commit of OnceTx is lost on its way there, or its reply is. The caller tries again.
func lostCommit(s *stage) {
	a := s.actor()
	isCommit := func(request []byte) bool {
		return bytes.HasSuffix(bytes.ToLower(bytes.TrimRight(request, "\x00")), []byte("commit"))
	}
	a.troubled()
	for _, hold := range []func(proxy.Match) *proxy.Held{a.proxies[0].HoldRequest, a.proxies[0].HoldReply} {
		tick := time.Now()
		var lost <-chan struct{}
		_ = a.Call(history.Exclusive).PayTx(s.ctx, s.name, tick, func() {
			held := hold(isCommit)
			lost = held.Caught
			s.meanwhile(func(context.Context) {
				within(5*s.lease, held.Caught)
				held.Reset()
			})
		})
		s.await("a commit", lost)
		s.ok(a.Call(history.Exclusive).PayTx(s.ctx, s.name, tick, func() {}))
	}
	paid := check.Number(s.t, s.db, "SELECT balance FROM accounts WHERE name = '"+s.name+"'")
	s.expect(paid == 2, history.TicksOnce, "two ticks made %d payments", paid)
}
