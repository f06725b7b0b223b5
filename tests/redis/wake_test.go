package redis_test

import (
	"context"
	"errors"
	"testing"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
)

// subscribed asks for a busy name until the driver promises to push. It returns
// the request and the channel of its wake-ups from then on.
func subscribed(ctx context.Context, t *testing.T, d driver.Driver, name string) (driver.Request, <-chan struct{}) {
	t.Helper()
	req, woken := request(name), make(chan struct{}, 1)
	req.Wake = func() {
		select {
		case woken <- struct{}{}:
		default:
		}
	}
	for {
		_, err := d.Acquire(ctx, req)
		is(t, err, driver.ErrLocked)
		if busy, _ := errors.AsType[*driver.Busy](err); busy.Pushed && len(woken) == 0 {
			return req, woken
		}
		await(ctx, t, woken, "the subscription")
	}
}

func releaseWakes(ctx context.Context, t *testing.T, url string, names ...string) {
	d, holder := store(t, url).Driver, open(t, url)
	locker(t, d) // closes it
	for _, name := range names {
		lock := free(ctx, t, holder, name)
		req, woken := subscribed(ctx, t, d, name)
		must(t, lock.Release(ctx))
		await(ctx, t, woken, "the wake-up")
		g, err := d.Acquire(ctx, req)
		must(t, err)
		must(t, d.Release(ctx, g))
	}
}

func TestReleaseWakesAWaiter(t *testing.T) {
	ctx, name := begin(t)
	s := private(t)
	admin := dial(t, s.Addr)
	must(t, open(t, s.URL).Do(ctx, name, succeed))
	if n := calls(ctx, t, admin, "publish"); n != 0 {
		t.Errorf("a release with no waiter published %d times", n)
	}
	releaseWakes(ctx, t, s.URL, name, name)
	releaseWakes(ctx, t, s.URL+"?protocol=2", name)
	eventually(ctx, t, "the subscriptions to end", func() bool { return len(admin.PubSubChannels(ctx, "*").Val()) == 0 })
}

func TestWakeUpOutlivesItsConnectionAndOtherLockers(t *testing.T) {
	ctx, name := begin(t)
	s := private(t)
	d := store(t, s.URL).Driver
	locker(t, d)
	lock := free(ctx, t, open(t, s.URL), name)
	req, woken := subscribed(ctx, t, d, name)

	must(t, sqllock.New(d).Close(ctx))
	must(t, dial(t, s.Addr).ClientKillByFilter(ctx, "TYPE", "pubsub").Err())
	await(ctx, t, woken, "the wake-up after a reconnection")
	must(t, lock.Release(ctx))
	await(ctx, t, woken, "the wake-up after the release")
	is(t, d.Release(ctx, req.Grant(0)), driver.ErrLost)
}

// The first rule is the manual's. The second user may not use channels.
func TestLeastPermissions(t *testing.T) {
	ctx, name := begin(t)
	s := private(t)
	for user, channels := range map[string]string{"full": "&sqllock:*", "deaf": "resetchannels"} {
		must(t, dial(t, s.Addr).ACLSetUser(ctx, user, "on", ">pw", "~sqllock:*", channels, "+@connection", "+eval", "+evalsha", "+time", "+mget",
			"+get", "+set", "+setrange", "+del", "+pexpire", "+pttl", "+publish", "+subscribe", "+unsubscribe", "+scan", "+wait", "+info", "+config|get").Err())
		url := "redis://" + user + ":pw@" + s.Addr + "/3"
		a, b := open(t, url), open(t, url)
		lock := free(ctx, t, a, name)
		_, err := b.Acquire(ctx, name, sqllock.WithObserver(func(ctx context.Context, e sqllock.Event) {
			if e.Kind == sqllock.EventBusy {
				must(t, lock.Release(ctx))
			}
		}))
		must(t, err)
		if infos, err := a.List(ctx, ""); err != nil || len(infos) != 1 {
			t.Errorf("List: %v, %v", infos, err)
		}
		must(t, a.Revoke(ctx, name))
		must(t, a.ForceRelease(ctx, name))
	}
	releaseWakes(ctx, t, "redis://full:pw@"+s.Addr, name)
}
