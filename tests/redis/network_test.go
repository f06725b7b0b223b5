package redis_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/locks/locks/redis"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/proxy"
	"github.com/locks/locks/tests/internal/servers"
)

// warm opens a connection and loads the scripts, so that each step of a test
// is one request and one reply.
func warm(ctx context.Context, t *testing.T, d driver.Driver) driver.Driver {
	t.Helper()
	g, err := d.Acquire(ctx, request("warm"))
	must(t, err)
	must(t, d.Renew(ctx, []driver.Grant{g})[0])
	must(t, d.(driver.Revoker).ForceRelease(ctx, "warm", 0))
	is(t, d.Release(ctx, g), driver.ErrForcedOut)
	return d
}

func TestLostReplies(t *testing.T) {
	ctx, name := begin(t)
	s := private(t)
	p, other := proxied(t, s), open(t, s.URL)
	d := warm(ctx, t, redis.New(dial(t, p.Addr())))

	lost := p.LoseReply(1, false)
	g, err := d.Acquire(ctx, request(name))
	await(ctx, t, lost, "the reply to be lost")
	must(t, err)
	busy(ctx, t, other, name)

	lost = p.LoseReply(1, false)
	must(t, d.Renew(ctx, []driver.Grant{g})[0])
	await(ctx, t, lost, "the reply to be lost")
	must(t, d.Release(ctx, g))

	g, err = d.Acquire(ctx, request(name))
	must(t, err)
	lost = p.LoseReply(1, false)
	must(t, d.Release(ctx, g)) // the repeat finds nothing, which is no loss
	await(ctx, t, lost, "the reply to be lost")
	rises(t, g.Token, free(ctx, t, other, name).Token())
}

func TestLostGrantIsSettled(t *testing.T) {
	ctx, name := begin(t)
	s := private(t)
	p := proxied(t, s)
	l := locker(t, warm(ctx, t, redis.New(closing(t, goredis.NewClient(&goredis.Options{Addr: p.Addr(), MaxRetries: -1})))))
	p.LoseReply(1, false)
	_, err := l.TryAcquire(ctx, name)
	broken(t, err, true)
	_, err = open(t, s.URL).Acquire(ctx, name)
	must(t, err)
}

func TestSilentConnectionCostsNoLease(t *testing.T) {
	ctx, name := begin(t)
	s := private(t)
	p := proxied(t, s)
	client := closing(t, goredis.NewClient(&goredis.Options{Addr: p.Addr(), ReadTimeout: -1}))
	lock := free(ctx, t, locker(t, warm(ctx, t, redis.New(client))), name, sqllock.WithLease(3*time.Second))
	await(ctx, t, p.LoseReply(1, true), "the reply to a renewal to be lost")
	_, err := open(t, s.URL).Acquire(ctx, name, sqllock.WithMaxWait(lock.Lease()))
	is(t, err, sqllock.ErrLocked)
	must(t, lock.Release(ctx))
}

func TestRepeatedForceReleaseSparesTheNextHolder(t *testing.T) {
	ctx, name := begin(t)
	s := private(t)
	p, l := proxied(t, s), open(t, s.URL)
	operator := locker(t, warm(ctx, t, redis.New(dial(t, p.Addr()))))
	free(ctx, t, l, name)

	lost, done := p.LoseReply(2, true), make(chan error, 1)
	go func() { done <- operator.ForceRelease(ctx, name) }()
	await(ctx, t, lost, "the reply to be lost")
	next := free(ctx, t, l, name)
	p.Reset()
	must(t, await(ctx, t, done, "the repeat"))
	must(t, next.Release(ctx))
}

// detour is a client whose first connection goes through a proxy, and no other.
func detour(t *testing.T, s *servers.Server) (*goredis.Client, *proxy.Proxy) {
	p := proxied(t, s)
	var dials atomic.Int64
	return closing(t, goredis.NewClient(&goredis.Options{Addr: s.Addr, ReadTimeout: -1, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
		if dials.Add(1) == 1 {
			addr = p.Addr()
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}})), p
}

func TestAcquireThatArrivesAfterItsRelease(t *testing.T) {
	ctx, name := begin(t)
	s := private(t)
	admin := dial(t, s.Addr)
	client, p := detour(t, s)
	l := locker(t, warm(ctx, t, redis.New(client)))

	p.BlackHole(true)
	before, done := p.Requests(), make(chan error, 1)
	impatient, cancel := context.WithCancel(ctx)
	go func() {
		_, err := l.Acquire(impatient, name)
		done <- err
	}()
	eventually(ctx, t, "the acquire to be sent", func() bool { return p.Requests() > before })
	reads := calls(ctx, t, admin, "mget")
	cancel()
	is(t, await(ctx, t, done, "the caller to give up"), context.Canceled)
	eventually(ctx, t, "the release to run", func() bool { return calls(ctx, t, admin, "mget") > reads })

	acquires := calls(ctx, t, admin, "time")
	p.BlackHole(false)
	eventually(ctx, t, "the acquire to arrive", func() bool { return calls(ctx, t, admin, "time") > acquires })
	free(ctx, t, open(t, s.URL), name)
	for _, k := range keys(ctx, t, admin, key(name, "void:*")) {
		if left := admin.PTTL(ctx, k).Val(); left < 0 || left > 2*time.Minute {
			t.Errorf("%s is kept for %v", k, left)
		}
	}
}

func TestCallsAreCoalesced(t *testing.T) {
	ctx, name := begin(t)
	s := private(t)
	admin, l := dial(t, s.Addr), open(t, s.URL)
	d := store(t, s.URL).Driver
	var grants []driver.Grant
	for _, name := range numbered(name, driver.MaxRenewals) {
		g, err := d.Acquire(ctx, request(name))
		must(t, err)
		grants = append(grants, g)
	}
	must(t, l.ForceRelease(ctx, grants[7].Name))
	for _, g := range []driver.Grant{grants[0], grants[1]} {
		d.Renew(ctx, []driver.Grant{g, g, g, g}) // loads the script, and probes the server
	}

	before := calls(ctx, t, admin, "evalsha")
	for i, err := range d.Renew(ctx, grants) {
		if i == 7 {
			is(t, err, driver.ErrLost)
		} else {
			must(t, err)
		}
	}
	if n := calls(ctx, t, admin, "evalsha") - before; n > 10 {
		t.Errorf("%d renewals took %d commands", len(grants), n)
	}
}

// opaque hides which kind of client it is.
type opaque struct{ goredis.UniversalClient }

// A Ring routes a command by its first key and checks no other, as a sharding
// proxy does.
func TestShardingThatTheDriverCannotSee(t *testing.T) {
	ctx, name := begin(t)
	shards := several(t, 2)
	sharded := func() *sqllock.Locker {
		ring := goredis.NewRing(&goredis.RingOptions{Addrs: map[string]string{"a": shards[0].Addr, "b": shards[1].Addr}})
		return locker(t, redis.New(opaque{closing(t, ring)}))
	}
	a, b, names := sharded(), sharded(), numbered(name, 300)
	if first, second := len(tryAll(ctx, t, a, names)), len(tryAll(ctx, t, b, names)); first != len(names) || second != 0 {
		t.Errorf("of %d names, one client got %d and the next %d", len(names), first, second)
	}
	_, err := a.List(ctx, "")
	broken(t, err, false, "List needs")
}
