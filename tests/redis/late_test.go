package redis_test

import (
	"context"
	"errors"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/locks/locks/redis"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/proxy"
)

// overtaken holds back the first request of call that contains text, and gives
// that call up. It returns the function that lets the request arrive.
func overtaken(ctx context.Context, t *testing.T, text string, call func(context.Context), via ...*proxy.Proxy) (arrive func()) {
	t.Helper()
	var requests []*proxy.Held
	for _, p := range via {
		requests = append(requests, p.HoldRequest(proxy.Containing(text)))
	}
	impatient, giveUp := context.WithCancel(ctx)
	defer giveUp()
	done := make(chan struct{})
	go func() {
		defer close(done)
		call(impatient)
	}()
	for _, r := range requests {
		await(ctx, t, r.Caught, "the request to be sent")
	}
	giveUp()
	await(ctx, t, done, "the call to be given up")
	return func() {
		t.Helper()
		for _, r := range requests {
			r.Deliver()
			await(ctx, t, r.Answered, "the request to arrive")
		}
	}
}

// patient is a client that never sends a command again by itself.
func patient(t *testing.T, p *proxy.Proxy) goredis.UniversalClient {
	return closing(t, goredis.NewClient(&goredis.Options{Addr: p.Addr(), ReadTimeout: -1, MaxRetries: -1}))
}

func TestLateAcquireRevivesNobody(t *testing.T) {
	for kind, n := range map[string]int{"single": 1, "redlock": 3} {
		t.Run(kind, func(t *testing.T) {
			ctx, name := begin(t)
			group := several(t, n)
			var clients []goredis.UniversalClient
			var proxies []*proxy.Proxy
			for _, s := range group {
				p := proxied(t, s)
				clients, proxies = append(clients, patient(t, p)), append(proxies, p)
			}
			d, other := redis.New(clients[0]), open(t, group[0].URL)
			if n > 1 {
				d, other = redis.NewRedlock(clients), open(t, urlOf(group, "mode=redlock"))
			}
			warm(ctx, t, d)

			req := request(name)
			arrive := overtaken(ctx, t, req.ID, func(ctx context.Context) { _, _ = d.Acquire(ctx, req) }, proxies...)
			g, err := d.Acquire(ctx, req)
			must(t, err)
			allVotes(ctx, t, name, group...)
			for _, s := range group { // as an earlier version forces a lock out
				must(t, dial(t, s.Addr).Del(ctx, lockKey(name)).Err())
			}
			must(t, other.Do(ctx, name, succeed))
			arrive()

			is(t, d.Renew(ctx, []driver.Grant{g})[0], driver.ErrLost)
			free(ctx, t, other, name)
		})
	}
}

// A failover can lose the mark that refuses the request, along with the lock.
func TestLateAcquireRevivesNobodyOnAnEmptiedServer(t *testing.T) {
	ctx, name := begin(t)
	s := private(t)
	p := proxied(t, s)
	d, req := warm(ctx, t, redis.New(patient(t, p))), request(name)
	arrive := overtaken(ctx, t, req.ID, func(ctx context.Context) { _, _ = d.Acquire(ctx, req) }, p)
	g, err := d.Acquire(ctx, req)
	must(t, err)
	must(t, dial(t, s.Addr).FlushAll(ctx).Err())
	other := open(t, s.URL)
	must(t, other.Do(ctx, name, succeed))
	arrive()

	is(t, d.Renew(ctx, []driver.Grant{g})[0], driver.ErrLost)
	is(t, d.(driver.TickRecorder).RecordTick(ctx, g, time.Now()), driver.ErrLost)
	is(t, d.Release(ctx, g), driver.ErrLost)
	free(ctx, t, other, name)
}

func TestLateAcquireLeavesItsOwnGrantAlone(t *testing.T) {
	ctx, name := begin(t)
	s := private(t)
	p := proxied(t, s)
	d, req := warm(ctx, t, redis.New(patient(t, p))), request(name)
	arrive := overtaken(ctx, t, req.ID, func(ctx context.Context) { _, _ = d.Acquire(ctx, req) }, p)
	g, err := d.Acquire(ctx, req)
	must(t, err)
	arrive()
	if infos, err := open(t, s.URL).List(ctx, name); err != nil || len(infos) != 1 || infos[0].Token != g.Token {
		t.Errorf("the holder has token %d, and List gives %v, %v", g.Token, infos, err)
	}
	must(t, d.Release(ctx, g))
}

// The operator misses one of the holder's two servers, and the third gets its vote late.
func TestLateVoteRevivesNobody(t *testing.T) {
	ctx, name := begin(t)
	group := several(t, 3)
	slow := proxied(t, group[0])
	d := warm(ctx, t, redis.NewRedlock([]goredis.UniversalClient{patient(t, slow), dial(t, group[1].Addr), dial(t, group[2].Addr)}))
	req := request(name)
	vote := slow.HoldRequest(proxy.Containing(req.ID))
	g, err := d.Acquire(ctx, req)
	must(t, err)
	await(ctx, t, vote.Caught, "the request for a vote")

	theirs, proxies := behindProxies(t, group)
	proxies[2].Refuse(true)
	other := locker(t, theirs)
	must(t, other.ForceRelease(ctx, name))
	must(t, other.Do(ctx, name, succeed))
	vote.Deliver()
	await(ctx, t, vote.Answered, "the vote")
	eventually(ctx, t, "a verdict", func() bool {
		err = d.Renew(ctx, []driver.Grant{g})[0]
		return !errors.Is(err, driver.ErrUnavailable)
	})
	is(t, err, driver.ErrLost)
}
