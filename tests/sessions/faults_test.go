package sessions

import (
	"context"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/proxy"
)

// proxied returns a Locker whose traffic passes through a proxy.
func (b bench) proxied() (*sqllock.Locker, *proxy.Proxy) {
	var p *proxy.Proxy
	b.Store, p = b.Proxied(b.T)
	l := b.client()
	b.Cleanup(p.Close) // first, so that closing the client waits for no silent connection
	return l, p
}

func (b bench) await(done <-chan struct{}, what string) {
	b.Helper()
	select {
	case <-done:
	case <-b.ctx.Done():
		b.Fatalf("gave up waiting for %s", what)
	}
}

// To the server, a killed holder is a connection that was closed.
func TestKilledHolderFreesAtOnce(t *testing.T) {
	t.Parallel()
	everywhere(t, func(b bench) {
		a, p := b.proxied()
		first := b.take(a, "job")
		p.Reset()
		second := b.acquire(b.client(), "job")
		if second.Token() <= first.Token() {
			b.Errorf("token %d came after %d", second.Token(), first.Token())
		}
		b.is(first.Release(b.ctx), sqllock.ErrLost)
		b.busy(a, "job")
	})
}

func TestHolderHearsOfResetAndCompetesAgain(t *testing.T) {
	t.Parallel()
	everywhere(t, func(b bench) {
		a, p := b.proxied()
		short := sqllock.WithLease(2 * time.Second)
		lock := b.take(a, "job", short)
		b.must(b.take(a, "idle").Release(b.ctx)) // leaves a connection to die in the pool
		p.Reset()
		b.await(lock.Context().Done(), "the holder to be told")
		b.is(lock.Err(), sqllock.ErrLost)
		_, err := a.Acquire(b.ctx, "job", short)
		b.must(err)
	})
}

// The first renewal of this lease would come long after the test has given up.
func TestHolderIsToldThatItsSessionEnded(t *testing.T) {
	t.Parallel()
	everywhere(t, func(b bench) {
		a, p := b.proxied()
		lock := b.take(a, "job", sqllock.WithLease(time.Hour))
		start := time.Now()
		p.Reset()
		b.await(lock.Context().Done(), "the holder to be told")
		b.Logf("told after %v", time.Since(start))
		b.is(lock.Err(), sqllock.ErrLost)
	})
}

// To the server, a frozen holder is a connection that has gone silent.
func TestCutOffHolderIsToldAndThenFreed(t *testing.T) {
	t.Parallel()
	everywhere(t, func(b bench) {
		a, p := b.proxied()
		other := b.client()
		kept := b.take(a, "long")
		cut := b.take(a, "short", sqllock.WithLease(time.Second))
		p.BlackHole(true)

		b.acquire(other, "short")
		b.is(context.Cause(cut.Context()), sqllock.ErrLost)
		b.is(cut.Release(b.ctx), sqllock.ErrLost)
		b.busy(other, "long")
		p.BlackHole(false)
		b.must(kept.Release(b.ctx))
	})
}

// A renewal that runs out of time must not close the connection, which would
// free the lock under its holder.
func TestLateHeartbeatLosesNothing(t *testing.T) {
	t.Parallel()
	on(t, "rows", direct, lateHeartbeat)
	on(t, "advisory", direct, lateHeartbeat)
}

func lateHeartbeat(b bench) {
	a, p := b.proxied()
	late := make(chan struct{}, 1)
	lock := b.take(a, "job", sqllock.WithLease(3*time.Second), sqllock.WithObserver(func(_ context.Context, e sqllock.Event) {
		if e.Kind == sqllock.EventRenewFailed && len(late) == 0 {
			p.BlackHole(false)
			late <- struct{}{}
		}
	}))
	p.BlackHole(true)
	b.await(late, "a renewal to time out")
	_, err := b.client().Acquire(b.ctx, "job", sqllock.WithMaxWait(1500*time.Millisecond))
	b.is(err, sqllock.ErrLocked)
	b.must(lock.Release(b.ctx))
}

// Whichever reply of an acquire is lost, the lease need not be waited out.
func TestLostReplyLeavesNothing(t *testing.T) {
	t.Parallel()
	test := func(b bench) {
		a, p := b.proxied()
		other := b.client()
		for n := 1; ; n++ {
			b.must(b.acquire(a, "job").Release(b.ctx)) // a warm connection
			lost := p.LoseReply(n, true)
			ctx, cancel := context.WithCancel(b.ctx)
			go func() {
				defer cancel()
				select {
				case <-lost:
				case <-ctx.Done():
				}
			}()
			_, err := a.TryAcquire(ctx, "job")
			cancel()
			if err == nil {
				p.LoseReply(0, false)
				return
			}
			b.is(err, context.Canceled)
			b.must(b.acquire(other, "job").Release(b.ctx))
		}
	}
	on(t, "rows", direct, test)
	on(t, "advisory", direct, test)
}

func TestLeaseIsRoundedUpToWhatTheServerKeeps(t *testing.T) {
	t.Parallel()
	everywhere(t, func(b bench) {
		want := 2 * time.Second
		if b.IsPostgres() {
			want = 1501 * time.Millisecond
		}
		l := b.client()
		if got := b.take(l, "job", sqllock.WithLease(1500*time.Millisecond+time.Microsecond)).Lease(); got != want {
			b.Errorf("the lease is %v, want %v", got, want)
		}
		b.must(b.take(l, "day", sqllock.WithLease(24*time.Hour)).Release(b.ctx))
	})
}
