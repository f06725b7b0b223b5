package faults_test

import (
	"context"
	"errors"
	"slices"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/faults/internal/history"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/servers"
)

// handOverScenes are about the calls that move the end of a grant, or watch for it.
var handOverScenes = []scene{
	{"handed over", resumes, handedOver},
	{"stale handle", resumes, staleHandle},
	{"queued behind a handle", resumes, queuedBehindAHandle},
	{"spent handle", resumes, spentHandle},
	{"guarded handle", remoteTable, guardedHandle},
	{"minimum hold", keeps, minimumHold},
	{"extended lease", always, extendedLease},
	{"watched name", all(leased, networked), watchedName},
}

func keeps(b *backend) bool   { return leased(b) && b.store.Kind != servers.ZooKeeper }
func resumes(b *backend) bool { return keeps(b) && !isRedlock(b) }

// A rival asks between Detach and Resume, and a second taker comes after both.
func handedOver(s *stage) {
	a, b, rival := s.actor(), s.actor(), s.actor()
	h := a.take(history.Exclusive)
	handle, err := h.Detach(s.ctx, check.LongLease)
	s.ok(err)
	s.ok(h.Release(s.ctx))
	rival.attempt(history.Exclusive, 5*s.lease/4)
	h.Believed(history.Now())
	next, err := b.Resume(s.ctx, handle, h, forever)
	s.ok(err)
	_, err = rival.Resume(s.ctx, handle, h, forever)
	s.expect(errors.Is(err, sqllock.ErrLost), history.StaysGone, "a spent handle of %q gave %v", s.name, err)
	next.Holds()
	s.ok(next.Release(s.ctx))
}

// The name passes on between Detach and Resume.
func staleHandle(s *stage) {
	a, b := s.actor(), s.actor()
	h := a.take(history.Exclusive, forever)
	handle, err := h.Detach(s.ctx, check.LongLease)
	s.ok(err)
	next := b.succeed()
	_, err = a.Resume(s.ctx, handle, h, forever)
	s.expect(errors.Is(err, sqllock.ErrLost), history.StaysGone, "the handle of %q, which another holds, gave %v", s.name, err)
	s.ok(next.Release(s.ctx))
}

// A rival waits while the holder releases early.
func minimumHold(s *stage) {
	a, b := s.actor(), s.actor()
	s.ok(a.takeWith(a.MinHold(3 * s.lease / 2)).Release(s.ctx))
	b.take(history.Exclusive, forever)
}

// A rival waits for the end of a fixed lease, which is put off.
func extendedLease(s *stage) {
	a, b := s.actor(), s.actor()
	call := a.Call(history.Exclusive, sqllock.WithoutRenewal())
	call.Fixed = true
	h := a.takeWith(call)
	s.ok(h.Extend(s.ctx, 3*s.lease))
	s.expect(h.Keep(5*s.lease/4), history.KeepsLock, "it lost %q within its extension", s.name)
	s.outlast(h, b)
}

// The name changes hands while its watcher is cut off.
func watchedName(s *stage) {
	a, watcher := s.actor(), s.actor()
	h := a.take(history.Exclusive, forever)
	ctx, cancel := context.WithTimeout(s.ctx, s.soon())
	defer cancel()
	changed := false
	for infos, err := range watcher.Locker.Watch(ctx, s.name) {
		switch {
		case watcher.Judge(err) != nil:
		case !slices.ContainsFunc(infos, func(i sqllock.Info) bool { return i.Token == h.Token() }):
			s.expect(changed, history.GoesOn, "Watch began with %v while %q was held", infos, s.name)
		case changed:
			return
		default:
			watcher.proxies.blackHole(true)
			s.ok(h.Release(s.ctx))
			h, changed = a.take(history.Exclusive, forever), true
			for _, p := range watcher.proxies {
				p.Reset()
			}
			watcher.proxies.blackHole(false)
		}
	}
	s.expect(false, history.GoesOn, "Watch never showed the latest holder of %q", s.name)
}

// A handle is resumed and released while a rival waits, whose token must be higher still.
func queuedBehindAHandle(s *stage) {
	a, b := s.actor(), s.actor()
	h := a.take(history.Exclusive, forever)
	w := b.queue(b.Call(history.Exclusive, forever))
	handle, err := h.Detach(s.ctx, check.LongLease)
	s.ok(err)
	next, err := a.Resume(s.ctx, handle, h, forever)
	s.ok(err)
	s.ok(next.Release(s.ctx))
	w.hold()
}

// A handle runs out, and its sender must not go on believing.
func spentHandle(s *stage) {
	a, b := s.actor(), s.actor()
	h := a.take(history.Exclusive, forever)
	_, err := h.Detach(s.ctx, s.lease/4)
	s.ok(err)
	s.outlast(h, b)
}

// The sender still has a guard open when its handle is resumed.
func guardedHandle(s *stage) {
	a, b := s.actor(), s.actor()
	h := a.take(history.Exclusive, forever)
	tx := a.begin()
	defer func() { _ = tx.Rollback() }()
	s.ok(h.Guard(s.ctx, tx))
	handle, err := h.Detach(s.ctx, check.LongLease)
	s.ok(err)
	_, err = b.Resume(s.ctx, handle, h, forever, sqllock.WithMaxWait(s.lease/3))
	_ = b.Judge(err)
	s.ok(h.Guarding(s.ctx, tx))
}
