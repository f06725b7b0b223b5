package zk_test

import (
	"bytes"
	"context"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/proxy"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/zk"
)

// tripwire calls back before its connection sends a request.
type tripwire struct {
	net.Conn
	before func(request []byte)
}

func (c tripwire) Write(p []byte) (int, error) {
	c.before(p)
	return c.Conn.Write(p)
}

func beforeEachRequest(fn func(request []byte)) zk.Option {
	return zk.WithDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return tripwire{conn, fn}, err
	})
}

// onRequest runs fn just before the first request that contains text.
func onRequest(text string, fn func()) zk.Option {
	var once sync.Once
	return beforeEachRequest(func(request []byte) {
		if bytes.Contains(request, []byte(text)) {
			once.Do(fn)
		}
	})
}

// holdsAlone checks that the only node of a name is that of lock.
func (s *site) holdsAlone(lock *sqllock.Lock) {
	s.Helper()
	infos, err := s.locker().List(s.ctx, lock.Name())
	s.must(err)
	if len(infos) != 1 || infos[0].Token != lock.Token() || len(infos[0].Waiters) != 0 {
		s.Fatalf("token %d is not alone: %+v", lock.Token(), infos)
	}
}

func TestLostCreateReply(t *testing.T) {
	for name, c := range map[string]struct {
		request string
		silent  bool
	}{
		"node":         {"victim", false},
		"node, silent": {"victim", true},
		"container":    {"/locks/job", false},
	} {
		t.Run(name, func(t *testing.T) {
			s := shared(t)
			s.must(s.locker().Do(s.ctx, "other", nothing)) // makes the root
			p := s.proxyTo(s.addr)
			lost := make(chan (<-chan struct{}), 1)
			a := s.lockerVia(p.Addr(), onRequest(c.request, func() { lost <- p.LoseReply(1, c.silent) }))
			lock := s.take(a, "job", sqllock.WithOwner("victim"), sqllock.WithLease(10*time.Second))
			s.await(<-lost, "the reply to be lost")
			s.holdsAlone(lock)
			s.must(lock.Release(s.ctx))
			s.take(s.locker(), "job")
		})
	}
}

func TestNodeOfAFailedAttemptIsRemoved(t *testing.T) {
	s := shared(t)
	p, b := s.proxyTo(s.addr), s.locker()
	a := s.lockerVia(p.Addr(), onRequest("victim", func() {
		p.Refuse(true)
		p.LoseReply(1, false)
	}))
	kept := s.take(a, "kept") // so that the session lasts
	_, err := a.Acquire(s.ctx, "job", sqllock.WithOwner("victim"))
	s.is(err, sqllock.ErrUnavailable)
	s.busy(b, "job")

	p.Refuse(false)
	s.holdsAlone(s.granted(s.wait(s.ctx, b, "job")))
	s.must(kept.Release(s.ctx))
}

func TestLostDeleteReplyIsNoLoss(t *testing.T) {
	s := shared(t)
	p := s.proxyTo(s.addr)
	lock := s.take(s.lockerVia(p.Addr()), "job")
	lost := p.LoseReply(1, false)
	s.must(lock.Release(s.ctx))
	s.await(lost, "the reply to be lost")
	s.take(s.locker(), "job")
}

func TestFailedDeleteOutlivesItsCaller(t *testing.T) {
	s := shared(t)
	p, b := s.proxyTo(s.addr), s.locker()
	d := zk.New([]string{p.Addr()}, s.root)
	kept := s.take(s.lockerOn(d), "kept")
	grant, err := d.Acquire(s.ctx, driver.Request{Name: "job", ID: strings.Repeat("a", 32), Owner: "test", Lease: longLease})
	s.must(err)

	p.Refuse(true)
	p.Reset()
	s.is(d.Release(s.ctx, grant), sqllock.ErrUnavailable)
	s.busy(b, "job")
	p.Refuse(false)
	s.granted(s.wait(s.ctx, b, "job"))
	s.must(kept.Release(s.ctx))
}

func TestCancelledWaiterLeavesTheMiddleOfTheQueue(t *testing.T) {
	s := shared(t)
	a, c := s.locker(), s.locker()
	lock := s.take(a, "job")
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	cancelled := s.wait(ctx, s.locker(), "job", sqllock.WithOwner("b"))
	s.queued(a, "job", "b")
	behind := s.wait(s.ctx, c, "job", sqllock.WithOwner("c"))
	s.queued(a, "job", "b", "c")

	cancel()
	s.is((<-cancelled).err, context.Canceled)
	s.queued(a, "job", "c")
	// The node that c watched has gone, which must not pass for its turn.
	s.busy(c, "job")
	if len(behind) > 0 {
		t.Fatalf("the wait ended before the release: %+v", <-behind)
	}
	s.must(lock.Release(s.ctx))
	s.holdsAlone(s.granted(behind))
}

func TestWaitersSessionExpiresInTheQueue(t *testing.T) {
	s := shared(t)
	p, a := s.proxyTo(s.addr), s.locker()
	lock := s.take(a, "job")
	expired := s.wait(s.ctx, s.lockerVia(p.Addr()), "job", sqllock.WithOwner("b"), sqllock.WithLease(2*time.Second))
	s.queued(a, "job", "b")
	behind := s.wait(s.ctx, s.locker(), "job", sqllock.WithOwner("c"))
	s.queued(a, "job", "b", "c")

	// It is b's turn, and b cannot hear of it until its session has expired.
	p.BlackHole(true)
	s.must(lock.Release(s.ctx))
	lock = s.granted(behind)
	p.BlackHole(false)
	s.queued(a, "job", "b")
	if len(expired) > 0 {
		t.Fatalf("the wait ended while another held the lock: %+v", <-expired)
	}
	s.must(lock.Release(s.ctx))
	last := s.granted(expired)
	s.holdsAlone(last)
	if last.Token() <= lock.Token() {
		t.Errorf("token %d came after token %d", last.Token(), lock.Token())
	}
}

// keeps checks that a lock outlives its lease, and keeps another client out.
func (s *site) keeps(lock *sqllock.Lock, options ...zk.Option) {
	s.Helper()
	_, err := s.locker(options...).Acquire(s.ctx, lock.Name(), sqllock.WithMaxWait(lock.Lease()))
	s.is(err, sqllock.ErrLocked)
	s.must(lock.Release(s.ctx))
}

func TestShortDisconnectionLosesNothing(t *testing.T) {
	const lease = 4 * time.Second
	for name, fault := range map[string]func(*proxy.Proxy){
		"reset":  (*proxy.Proxy).Reset,
		"silent": func(p *proxy.Proxy) { <-p.LoseReply(1, true) },
		"black hole": func(p *proxy.Proxy) {
			p.BlackHole(true)
			time.Sleep(lease / 3) // the outage
			p.BlackHole(false)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := shared(t)
			p := s.proxyTo(s.addr)
			// With a user, since the new connection has to authenticate again.
			lock := s.take(s.lockerVia(p.Addr(), ann), "job", sqllock.WithLease(lease))
			fault(p)
			s.keeps(lock, ann)
		})
	}
}

// Under the race detector, this also shows that the client has no watches of
// its own to restore: it does that without synchronisation.
func TestWaiterIsWokenAcrossConnections(t *testing.T) {
	s := shared(t)
	lock, p := s.take(s.locker(), "job"), s.proxyTo(s.addr)
	// On a slow link, one request is answered before the next is sent.
	d := zk.New([]string{p.Addr()}, s.root, beforeEachRequest(func([]byte) { time.Sleep(5 * time.Millisecond) }))
	s.lockerOn(d) // closes it
	woken := make(chan struct{}, 1)
	req := driver.Request{Name: "job", ID: strings.Repeat("0", 32), Owner: "test", Lease: 4 * time.Second, Wake: func() {
		select {
		case woken <- struct{}{}:
		default:
		}
	}}
	ask := func() error {
		select {
		case <-woken:
		default:
		}
		_, err := d.Acquire(s.ctx, req)
		return err
	}
	for range 10 {
		s.is(ask(), driver.ErrLocked)
		p.Reset()
		s.is(ask(), driver.ErrLocked)
	}
	s.is(ask(), driver.ErrLocked)
	p.Reset()
	s.must(lock.Release(s.ctx))
	s.await(woken, "the waiter to be woken")
	s.must(ask())
	s.must(d.Release(s.ctx, req.Grant(0)))
}

func TestLongDisconnectionTellsTheHolderFirst(t *testing.T) {
	s := shared(t)
	p, b := s.proxyTo(s.addr), s.locker()
	a := s.lockerVia(p.Addr())
	long, short := s.take(a, "long"), s.take(a, "short", sqllock.WithLease(2*time.Second))
	p.BlackHole(true)
	next := s.granted(s.wait(s.ctx, b, "short"))
	s.succeeds(short, next)
	s.is(short.Release(s.ctx), sqllock.ErrLost)

	p.BlackHole(false)
	s.busy(b, "long")
	s.must(long.Release(s.ctx))
	s.must(next.Release(s.ctx))
	s.holdsAlone(s.granted(s.wait(s.ctx, a, "short", sqllock.WithLease(2*time.Second))))
}

func TestIdleSessionThatExpiredIsReplaced(t *testing.T) {
	s := shared(t)
	p := s.proxyTo(s.addr)
	a, short := s.lockerVia(p.Addr()), sqllock.WithLease(2*time.Second)
	s.take(a, "witness", short)
	p.BlackHole(true)
	s.granted(s.wait(s.ctx, s.locker(), "witness"))
	p.BlackHole(false)
	s.take(a, "job", short)
}

func TestServerCrashKeepsLocksAndTokens(t *testing.T) {
	t.Parallel()
	server := servers.Private(t, servers.ZooKeeper)
	s := siteAt(t, server.Addr)
	a := s.locker()
	lock := s.take(a, "job")
	server.Crash()
	_, err := a.TryAcquire(s.ctx, "other")
	s.is(err, sqllock.ErrUnavailable)

	s.must(server.Start())
	b := s.locker()
	s.busy(b, "job")
	s.must(lock.Release(s.ctx))
	if next := s.take(b, "job"); next.Token() <= lock.Token() {
		t.Errorf("token %d came after token %d", next.Token(), lock.Token())
	}
}
