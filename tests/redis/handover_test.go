package redis_test

import (
	"context"
	"crypto/sha1"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/locks/locks/redis"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/proxy"
)

// handOver is a driver behind a proxy, with every script loaded, and a grant of it.
type handOver struct {
	driver.Driver
	driver.Resumer
	proxy *proxy.Proxy
	admin goredis.UniversalClient
	url   string
	grant driver.Grant
	left  func() time.Duration
	value func() string
}

func newHandOver(ctx context.Context, t *testing.T, name string) handOver {
	s := private(t)
	p, admin := proxied(t, s), dial(t, s.Addr)
	d := warm(ctx, t, redis.New(patient(t, p)))
	h := handOver{
		Driver: d, Resumer: d.(driver.Resumer), proxy: p, admin: admin, url: s.URL,
		left:  func() time.Duration { return admin.PTTL(ctx, lockKey(name)).Val() },
		value: func() string { return admin.Get(ctx, lockKey(name)).Val() },
	}
	g, err := d.Acquire(ctx, request("warm"))
	must(t, err)
	must(t, h.Keep(ctx, g, time.Minute))
	_, err = h.Resume(ctx, g, request("warm"))
	must(t, err)
	must(t, d.(driver.Revoker).Revoke(ctx, "warm", 0))
	h.grant, err = d.Acquire(ctx, request(name))
	must(t, err)
	return h
}

func TestLateRenewalMovesNoEnd(t *testing.T) {
	ctx, name := begin(t)
	h := newHandOver(ctx, t, name)
	renew := func(ctx context.Context) { h.Renew(ctx, []driver.Grant{h.grant}) }

	arrive := overtaken(ctx, t, h.grant.ID, renew, h.proxy)
	must(t, h.Driver.(driver.Keeper).Extend(ctx, h.grant, time.Hour))
	arrive()
	if h.left() < time.Hour-patience {
		t.Errorf("a lock that was extended by an hour has %v left", h.left())
	}

	arrive = overtaken(ctx, t, h.grant.ID, renew, h.proxy)
	must(t, h.Keep(ctx, h.grant, time.Minute))
	arrive()
	if h.left() > time.Minute || h.left() < time.Minute-patience {
		t.Errorf("a lock that was kept for a minute has %v left", h.left())
	}
	if want := fmt.Sprintf("%.16x h- %d %[2]d test", sha1.Sum([]byte(h.grant.ID)), h.grant.Token); h.value() != want {
		t.Errorf("it is stored as %q, want %q", h.value(), want)
	}
}

func TestLateRequestsOfTheSenderSpareTheWorker(t *testing.T) {
	ctx, name := begin(t)
	h := newHandOver(ctx, t, name)
	keep := overtaken(ctx, t, h.grant.ID, func(ctx context.Context) { _ = h.Keep(ctx, h.grant, time.Millisecond) }, h.proxy)
	must(t, h.Keep(ctx, h.grant, time.Minute))
	next, err := h.Resume(ctx, h.grant, request(name))
	must(t, err)
	keep()
	is(t, h.Release(ctx, h.grant), driver.ErrLost)
	if !strings.HasPrefix(h.value(), next.ID) || h.left() < longLease-patience {
		t.Errorf("the worker's lock is %q, with %v left", h.value(), h.left())
	}
}

func TestResumeThatWasGivenUpSpendsNoHandle(t *testing.T) {
	ctx, name := begin(t)
	h := newHandOver(ctx, t, name)
	must(t, h.Keep(ctx, h.grant, time.Minute))
	req := request(name)
	arrive := overtaken(ctx, t, req.ID, func(ctx context.Context) { _, _ = h.Resume(ctx, h.grant, req) }, h.proxy)
	is(t, h.Release(ctx, req.Grant(0)), driver.ErrLost)
	arrive()
	_, err := h.Resume(ctx, h.grant, request(name))
	must(t, err)
}

func TestLostReplyToResume(t *testing.T) {
	ctx, name := begin(t)
	h := newHandOver(ctx, t, name)
	must(t, h.Keep(ctx, h.grant, time.Minute))
	req := request(name)
	h.proxy.LoseReply(1, false)
	_, err := h.Resume(ctx, h.grant, req)
	broken(t, err, true)
	_, err = h.Resume(ctx, h.grant, request(name))
	is(t, err, driver.ErrLost)
	next, err := h.Resume(ctx, h.grant, req)
	must(t, err)
	rises(t, h.grant.Token, next.Token)
	must(t, h.Release(ctx, next))
}

// Revoke reads the holder, and the lock changes hands before its mark arrives.
func TestRevokeFollowsAHandOver(t *testing.T) {
	ctx, name := begin(t)
	h := newHandOver(ctx, t, name)
	mark, done := h.proxy.HoldRequest(proxy.Containing(h.grant.ID)), make(chan error, 1)
	go func() { done <- h.Driver.(driver.Revoker).Revoke(ctx, name, 0) }()
	await(ctx, t, mark.Caught, "the mark to be sent")
	must(t, h.Keep(ctx, h.grant, time.Minute))
	next, err := h.Resume(ctx, h.grant, request(name))
	must(t, err)
	mark.Deliver()
	must(t, await(ctx, t, done, "Revoke"))
	is(t, h.Renew(ctx, []driver.Grant{next})[0], driver.ErrLost)
}

func TestHoldersIsOneRoundTrip(t *testing.T) {
	ctx, name := begin(t)
	h := newHandOver(ctx, t, name)
	names := append([]string{name}, numbered(name, 20)...)
	holders := func() (requests int64) {
		before := h.proxy.Requests()
		infos, err := h.Driver.(driver.Inspector).Holders(ctx, names)
		if err != nil || len(infos) != 1 || infos[0].Token != h.grant.Token {
			t.Fatalf("got %v, %v", infos, err)
		}
		return h.proxy.Requests() - before
	}
	holders() // probes the server
	if n := holders(); n != 1 {
		t.Errorf("%d names took %d round trips", len(names), n)
	}

	_, err := h.Acquire(ctx, request(name))
	if busy, ok := errors.AsType[*driver.Busy](err); !ok || busy.Left > longLease+time.Millisecond || busy.Left < longLease-patience {
		t.Errorf("a busy name gives %#v", err)
	}
}

// A copy of the sender's acquire makes a key with the handle's id again.
func TestLateAcquireRevivesNoHandle(t *testing.T) {
	ctx, name := begin(t)
	h := newHandOver(ctx, t, name)
	must(t, h.Release(ctx, h.grant))
	req := request(name)
	arrive := overtaken(ctx, t, req.ID, func(ctx context.Context) { _, _ = h.Acquire(ctx, req) }, h.proxy)
	from, err := h.Acquire(ctx, req)
	must(t, err)
	must(t, h.Keep(ctx, from, time.Minute))
	next, err := h.Resume(ctx, from, request(name))
	must(t, err)
	must(t, h.Release(ctx, next))
	must(t, h.admin.FlushAll(ctx).Err()) // the mark that refuses the copy can expire, or be lost
	arrive()
	if !strings.HasPrefix(h.value(), from.ID) {
		t.Fatalf("the copy left %q", h.value())
	}
	_, err = h.Resume(ctx, from, request(name))
	is(t, err, driver.ErrLost)
}
