package redis_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/servers"
)

func TestStoredFormat(t *testing.T) {
	ctx, _ := begin(t)
	s := private(t)
	admin, d := dial(t, s.Addr), store(t, s.URL).Driver
	l := locker(t, d)
	const id = "0123456789abcdef0123456789abcdef"
	holds := func(key, want string, ttl time.Duration) {
		t.Helper()
		if got, left := admin.Get(ctx, key).Val(), admin.PTTL(ctx, key).Val(); got != want || left > ttl || left < ttl-patience {
			t.Errorf("%s holds %q for %v, want %q for %v", key, got, left, want, ttl)
		}
	}

	g, err := d.Acquire(ctx, driver.Request{Name: "order:42", ID: id, Owner: "web 1:77", Lease: longLease})
	must(t, err)
	value := fmt.Sprintf("%s %%s %d %[2]d web 1:77", id, g.Token)
	holds("sqllock:{2b}:lock:order:42", fmt.Sprintf(value, "h-"), longLease)
	holds("sqllock:{2b}:token", fmt.Sprint(g.Token), 10*time.Minute)
	if age := admin.Time(ctx).Val().Sub(time.UnixMicro(g.Token)); age < 0 || age > patience {
		t.Errorf("the token is %v behind the server's clock", age)
	}

	_, err = l.Acquire(ctx, "order:42", sqllock.WithMaxWait(200*time.Millisecond))
	is(t, err, sqllock.ErrLocked)
	must(t, l.Revoke(ctx, "order:42"))
	holds("sqllock:{2b}:lock:order:42", fmt.Sprintf(value, "rw"), longLease)

	is(t, d.Release(ctx, g), driver.ErrRevoked)
	_, err = l.Once(ctx, "order:42", time.UnixMicro(1700000000000001), succeed)
	must(t, err)
	holds("sqllock:{2b}:tick:order:42", "1700000000000001", -1)
}

func TestNamesLeaveNoKeys(t *testing.T) {
	ctx, name := begin(t)
	s := private(t)
	admin, a, b := dial(t, s.Addr), open(t, s.URL), open(t, s.URL)
	names := numbered(name, 2000)
	if n := len(tryAll(ctx, t, a, names)); n != len(names) {
		t.Fatalf("got %d of %d names", n, len(names))
	}
	if infos, err := b.List(ctx, name); err != nil || len(infos) != len(names) {
		t.Fatalf("listed %d of %d names: %v", len(infos), len(names), err)
	}
	_, err := b.Acquire(ctx, names[0], sqllock.WithMaxWait(50*time.Millisecond))
	is(t, err, sqllock.ErrLocked)
	must(t, a.Close(ctx))
	_, err = b.Once(ctx, name, time.Now(), succeed)
	must(t, err)
	if n := calls(ctx, t, admin, "keys"); n != 0 {
		t.Errorf("KEYS was called %d times", n)
	}

	for _, k := range keys(ctx, t, admin, "*") {
		if k != key(name, "tick:"+name) && (!strings.HasSuffix(k, "}:token") || admin.PTTL(ctx, k).Val() < 0) {
			t.Errorf("%s is left behind", k)
		}
	}
}

func TestTokensRiseAfterRestart(t *testing.T) {
	ctx, name := begin(t)
	s := private(t, servers.StockRedis...)
	a, b := open(t, s.URL+"?best_effort=true"), open(t, s.URL+"?best_effort=true")
	first := free(ctx, t, a, name, sqllock.WithLease(3*time.Second))
	s.Crash()
	must(t, s.Start())
	if left := keys(ctx, t, dial(t, s.Addr), "*"); len(left) > 0 {
		t.Fatalf("the server has kept %q", left)
	}
	rises(t, first.Token(), free(ctx, t, b, name).Token())
	await(ctx, t, first.Context().Done(), "the first holder to be told")
	is(t, first.Release(ctx), sqllock.ErrLost)
	busy(ctx, t, a, name)
}

func TestEarlierHolderRecordsNoTick(t *testing.T) {
	ctx, name := begin(t)
	s := private(t)
	d, l, tick := store(t, s.URL).Driver, open(t, s.URL), time.Now()
	stale, err := d.Acquire(ctx, request(name))
	must(t, err)
	must(t, l.ForceRelease(ctx, name))
	ran, err := l.Once(ctx, name, tick, func(context.Context, *sqllock.Lock) error {
		is(t, d.(driver.TickRecorder).RecordTick(ctx, stale, tick.Add(time.Minute)), driver.ErrLost)
		return nil
	})
	if got := dial(t, s.Addr).Get(ctx, key(name, "tick:"+name)).Val(); !ran || err != nil || got != fmt.Sprint(tick.UnixMicro()) {
		t.Errorf("Once gave %v, %v, and the tick is %q", ran, err, got)
	}
}

func TestLockSurvivesRestartWithAppendOnly(t *testing.T) {
	ctx, name := begin(t)
	s := private(t)
	lock := free(ctx, t, open(t, s.URL), name)
	s.Crash()
	must(t, s.Start())
	busy(ctx, t, open(t, s.URL), name)
	must(t, lock.Release(ctx))
}

func TestTokensRiseWhenTheClockIsBehind(t *testing.T) {
	ctx, name := begin(t)
	s := private(t)
	admin, l := dial(t, s.Addr), open(t, s.URL)
	last := time.Now().Add(time.Hour).UnixMicro()
	must(t, admin.Set(ctx, key(name, "token"), last, time.Minute).Err())
	for range 3 {
		lock := free(ctx, t, l, name)
		rises(t, last, lock.Token())
		last = lock.Token()
		must(t, lock.Release(ctx))
	}
	if left := admin.PTTL(ctx, key(name, "token")).Val(); left < time.Hour {
		t.Errorf("the last token is kept for %v, and the clock needs an hour to reach it", left)
	}
}

func TestScriptFlush(t *testing.T) {
	ctx, name := begin(t)
	s := private(t)
	admin, d := dial(t, s.Addr), store(t, s.URL).Driver
	l := locker(t, d)
	for range 2 {
		flush := func() { must(t, admin.ScriptFlush(ctx).Err()) }
		flush()
		g, err := d.Acquire(ctx, request(name))
		must(t, err)
		flush()
		must(t, d.Renew(ctx, []driver.Grant{g})[0])
		flush()
		must(t, d.Release(ctx, g))
		flush()
		is(t, d.Release(ctx, g), driver.ErrLost) // NOSCRIPT does not pass for a lost reply
		ran, err := l.Once(ctx, name, time.Now(), succeed)
		if !ran || err != nil {
			t.Fatalf("Once: %v, %v", ran, err)
		}
	}
}

func TestDatabasesAreApart(t *testing.T) {
	ctx, name := begin(t)
	s := private(t)
	free(ctx, t, open(t, "redis://"+s.Addr+"/1"), name)
	free(ctx, t, open(t, "redis://"+s.Addr+"/2"), name)
	busy(ctx, t, open(t, "redis://"+s.Addr+"/1?protocol=2"), name)
}

func TestListTakesItsPrefixAsText(t *testing.T) {
	ctx, _ := begin(t)
	l := open(t, private(t).URL)
	names := []string{`*`, `?`, `[a]`, `[`, `\`, `\a`, `a`, `}:lock:a`, `{00}`}
	tryAll(ctx, t, l, names)
	for _, prefix := range append(names, "") {
		infos, err := l.List(ctx, prefix)
		must(t, err)
		want := slices.DeleteFunc(slices.Sorted(slices.Values(names)), func(name string) bool { return !strings.HasPrefix(name, prefix) })
		if !slices.EqualFunc(infos, want, func(got sqllock.Info, name string) bool { return got.Name == name }) {
			t.Errorf("prefix %q: got %+v, want %q", prefix, infos, want)
		}
	}
}
