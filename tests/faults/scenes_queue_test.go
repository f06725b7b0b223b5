package faults_test

import (
	"context"
	"errors"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/faults/internal/history"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/proxy"
)

// queueScenes are about the steps of the lock table, each of which may be late,
// slow, lost or undone.
var queueScenes = []scene{
	{"late enqueue", remoteTable, lateEnqueue},
	{"late confirmation", remoteTable, lateConfirmation},
	{"lost release", remoteTable, lostRelease},
	{"dead waiter", remoteTable, deadWaiter},
	{"brief grant", remoteTable, briefGrant},
	{"slow detach", remoteTable, slowDetach},
	{"slow search for orphans", remoteTable, slowSearch},
	{"full pool", remoteTable, fullPool},
	{"migration", remoteTable, migration},
	{"slow enqueue", rigged, slowEnqueue},
	{"slow beat", rigged, slowBeat},
	{"expiry beside a waiter", rigged, expiryBesideWaiter},
	{"expiry beside a beat", rigged, expiryBesideBeat},
	{"expiry beside an edit", rigged, expiryBesideEdit},
	{"undone expiry", rigged, undoneExpiry},
}

// beat keeps the actor's heartbeat going until the scene ends, by a lock of its own.
func (a *actor) beat() {
	s, leads := a.stage, make(chan struct{}, 1)
	s.meanwhile(func(ctx context.Context) {
		_ = a.Judge(a.Locker.Lead(ctx, s.name+"-beat", func(ctx context.Context, _ *sqllock.Lock) error {
			select {
			case leads <- struct{}{}:
			default:
			}
			<-ctx.Done()
			return nil
		}))
	})
	s.await("a lock to renew", leads)
}

// goRound lets a win the name by waiting for b, so that it may count its next grant from a look.
func (a *actor) goRound(b *actor) {
	s, first := a.stage, b.take(history.Exclusive, forever)
	w := a.queue(a.Call(history.Exclusive, forever))
	s.ok(first.Release(s.ctx))
	s.ok(w.hold().Release(s.ctx))
}

// An enqueue arrives when its caller has come and gone, under a heartbeat that goes on.
func lateEnqueue(s *stage) {
	a, b := s.actor(), s.actor()
	h, held := a.acquireTwice(b, false)
	defer held.Deliver()
	a.beat()
	if h != nil {
		s.ok(h.Release(s.ctx))
	}
	held.Deliver()
	within(s.lease, held.Answered)
	b.take(history.Exclusive, forever)
}

// A waiter's confirmation arrives when it has been repeated, and the lease extended.
func lateConfirmation(s *stage) {
	a, b := s.actor(), s.actor()
	first, call := b.take(history.Exclusive, forever), a.Call(history.Exclusive, sqllock.WithoutRenewal())
	call.Fixed = true
	w := a.queue(call)
	held := a.proxies[0].HoldRequest(carrying(`"fix"`))
	defer held.Deliver()
	s.ok(first.Release(s.ctx))
	s.await("a confirmation", held.Caught)
	held.HangUp()
	h := w.hold()
	s.ok(h.Extend(s.ctx, 2*s.lease))
	held.Deliver()
	within(s.lease, held.Answered)
	s.outlast(h, b)
}

// A release fails until its sender gives up, and then the heartbeat goes on.
func lostRelease(s *stage) {
	a, b := s.actor(), s.actor()
	h := a.take(history.Exclusive)
	a.troubled()
	a.proxies.refuse(true)
	_ = a.Judge(h.Release(s.ctx))
	time.Sleep(2 * s.lease)
	a.proxies.refuse(false)
	a.beat()
	time.Sleep(s.lease / 2)
	b.take(history.Exclusive, forever)
}

// A waiter that asked for a long lease is cut off at the front of the queue.
func deadWaiter(s *stage) {
	a, b := s.actor(), s.actor()
	first := b.take(history.Exclusive, forever)
	a.queue(a.Call(history.Exclusive, forever))
	a.troubled()
	a.proxies.blackHole(true)
	defer a.proxies.blackHole(false)
	s.ok(first.Release(s.ctx))
	b.take(history.Exclusive, forever)
}

// A waiter counts its grant from a look, and is cut off before it has its full lease.
func briefGrant(s *stage) {
	a, b := s.actor(), s.actor()
	a.goRound(b)
	first := b.take(history.Exclusive, forever)
	w := a.queue(a.Call(history.Exclusive, sqllock.WithLease(6*s.lease)))
	s.ok(first.Release(s.ctx))
	h := w.hold()
	a.troubled()
	a.proxies.blackHole(true)
	s.outlast(h, b)
}

// The holder searches for orphans while its Detach is on its way.
func slowDetach(s *stage) {
	a, b := s.actor(), s.actor()
	a.beat()
	h := a.take(history.Exclusive, forever)
	held := a.proxies[0].HoldRequest(carrying(`"detach"`))
	defer held.Deliver()
	s.meanwhile(func(context.Context) {
		if within(s.lease, held.Caught) {
			time.Sleep(3 * s.lease / 2)
		}
		held.Deliver()
	})
	handle, err := h.Detach(s.ctx, check.LongLease)
	s.ok(err)
	_, err = b.Resume(s.ctx, handle, h, forever)
	s.ok(err)
}

// The holder detaches while the list of its rows is on its way back.
func slowSearch(s *stage) {
	a, b := s.actor(), s.actor()
	h := a.take(history.Exclusive, forever)
	held := a.proxies[0].HoldReply(proxy.Containing("WHERE heartbeat ="))
	defer held.Deliver()
	a.beat()
	s.await("a search for orphans", held.Caught)
	handle, err := h.Detach(s.ctx, check.LongLease)
	s.ok(err)
	held.Deliver()
	time.Sleep(s.lease / 2)
	_, err = b.Resume(s.ctx, handle, h, forever)
	s.ok(err)
}

// The application takes every connection that it can get.
func fullPool(s *stage) {
	a := s.actor()
	a.DB.SetMaxOpenConns(4)
	h := a.take(history.Exclusive)
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	s.meanwhile(func(context.Context) { a.FillPool(ctx, 8) })
	h.Keep(3 * s.lease / 2)
}

// The queue's migrations run again, as after one that was killed, under a holder
// with an open guard and a waiter.
func migration(s *stage) {
	s.ownDatabase()
	a, b := s.actor(), s.actor()
	h := a.take(history.Exclusive, sqllock.WithLease(10*s.lease))
	s.ok(h.Read(s.ctx))
	w := b.queue(b.Call(history.Exclusive, forever))
	tx := a.begin()
	defer func() { _ = tx.Rollback() }()
	s.ok(h.Guard(s.ctx, tx))
	s.ok(s.store.Exec("UPDATE sqllock_schema_migrations SET version = 5"))
	var err error
	migrated := s.meanwhile(func(context.Context) { err = s.store.Migrate() })
	within(s.lease, migrated) // it may wait for the guard
	s.ok(h.Pay(s.ctx, tx))
	s.ok(tx.Commit())
	<-migrated
	s.ok(err)
	s.actor().attempt(history.Exclusive, s.lease/4)
	h.Holds()
	s.ok(h.Release(s.ctx))
	next := w.hold()
	s.ok(next.Read(s.ctx))
	s.ok(b.write(next))
}

// A rival asks between the insert of an enqueue and its commit.
func slowEnqueue(s *stage) {
	s.ownDatabase()
	a, b := s.actor(), s.actor()
	g := s.gate("AFTER INSERT ON sqllock_locks")
	w := a.ask(a.Call(history.Exclusive, forever))
	g.await()
	next := b.attempt(history.Exclusive, s.lease/2)
	g.open()
	if w.hold(); next != nil {
		next.Holds()
	}
}

// A beat commits after later ones, just as its sender is cut off.
func slowBeat(s *stage) {
	s.ownDatabase()
	a, b, long := s.actor(), s.actor(), 3*s.lease/2
	g := s.gate("BEFORE INSERT ON sqllock_heartbeats")
	h := a.take(history.Exclusive, sqllock.WithLease(long))
	a.troubled()
	g.await()
	h.Keep(long)
	a.proxies.blackHole(true)
	g.open()
	s.outlast(h, b)
}

// A waiter comes back from a gap, beats and finds that it is first, while the
// deletion of its row has yet to commit.
func expiryBesideWaiter(s *stage) {
	s.ownDatabase()
	a, b := s.actor(), s.actor()
	a.goRound(b)
	first := b.take(history.Exclusive, forever)
	w := a.queue(a.Call(history.Exclusive))
	a.troubled()
	a.proxies.blackHole(true)
	time.Sleep(5 * s.lease / 4)
	g, swept := s.gate("AFTER DELETE ON sqllock_locks"), b.sweep()
	g.await()
	a.proxies.blackHole(false)
	time.Sleep(s.lease / 2)
	s.ok(first.Release(s.ctx))
	early := within(s.lease/2, w.done)
	a.proxies.blackHole(early)
	g.open()
	<-swept
	if h := w.hold(); early {
		s.outlast(h, b)
	}
}

// An expiry stalls for longer than a lease, with a snapshot that lacks a live holder's later beats.
func expiryBesideBeat(s *stage) {
	s.ownDatabase()
	a, b, dead := s.actor(), s.actor(), s.actor()
	h := a.take(history.Reader)
	dead.take(history.Reader)
	dead.proxies.blackHole(true)
	s.expect(h.Keep(5*s.lease/4), history.KeepsLock, "it lost %q before any expiry", s.name)
	g, swept := s.gate("BEFORE DELETE ON sqllock_locks"), b.sweep()
	g.await()
	h.Keep(5 * s.lease / 4)
	g.open()
	<-swept
	b.attempt(history.Exclusive, s.lease/4)
	h.Holds()
}

// A minimum hold is written in time, and commits only when an expiry has found the row dead.
func expiryBesideEdit(s *stage) {
	s.ownDatabase()
	a, b := s.actor(), s.actor()
	edit, expiry := s.gate("AFTER UPDATE ON sqllock_locks"), s.gate("BEFORE DELETE ON sqllock_locks")
	h := a.takeWith(a.MinHold(check.LongLease))
	a.troubled()
	released := s.meanwhile(func(ctx context.Context) { _ = a.Judge(h.Release(ctx)) })
	edit.await()
	time.Sleep(s.lease)
	swept := b.sweep()
	expiry.await()
	edit.open()
	<-released
	expiry.open()
	<-swept
	b.attempt(history.Exclusive, s.lease/4)
}

// A waiter sees the holder's row gone, which then comes back, as if a crash had undone its deletion.
func undoneExpiry(s *stage) {
	s.ownDatabase()
	a, b := s.actor(), s.actor()
	h := a.take(history.Exclusive, forever)
	w := b.queue(b.Call(history.Exclusive, forever))
	held := b.proxies[0].HoldRequest(carrying(`"confirm"`))
	defer held.Deliver()
	s.ok(s.store.Exec("CREATE TABLE undone AS SELECT * FROM sqllock_locks WHERE state = 'granted'", "DELETE FROM sqllock_locks WHERE state = 'granted'"))
	s.await("a confirmation", held.Caught)
	s.ok(s.store.Exec("INSERT INTO sqllock_locks SELECT * FROM undone"))
	held.Deliver()
	within(s.lease/2, w.done)
	h.Holds()
	s.ok(h.Release(s.ctx))
	w.hold()
}

// The server crashes just after a forced release, which is durable, and an
// ordinary one, which is not. The holder's heartbeat then goes on.
func undoneRelease(s *stage) {
	a, b := s.actor(), s.actor()
	h := a.take(history.Exclusive, forever)
	_, err := a.Locker.Acquire(s.ctx, s.other, forever)
	s.ok(err)
	b.force(s.other)
	s.ok(h.Release(s.ctx))
	s.site.servers[0].Crash()
	check.OK(s.t, s.site.servers[0].Start())

	_, err = b.Locker.TryAcquire(s.ctx, s.other)
	s.expect(!errors.Is(err, sqllock.ErrLocked), history.StaysGone, "a crash gave %q back to a holder that was forced out", s.other)
	s.ok(err)
	s.expect(check.Number(s.t, s.db, "SELECT count(*) FROM sqllock_locks WHERE name = '"+s.name+"'") == 1, history.GoesOn, "the crash did not undo the release")
	a.beat()
	b.take(history.Exclusive, forever)
}
