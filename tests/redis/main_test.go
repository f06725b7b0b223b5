// Package redis_test runs the Redis drivers against real servers.
package redis_test

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/commands"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/proxy"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // most tests wait for a lease; the command line overrides this
	_, _ = commands.Dir()              // before any test's clock starts; the tests report an error
	kit.Main(m)
}

const (
	// patience ends a test that hangs.
	patience = 45 * time.Second
	// longLease outlasts patience, so a test that passes did not wait it out.
	longLease = 5 * time.Minute
)

// begin makes t parallel, and returns its context and a name of its own.
func begin(t *testing.T) (context.Context, string) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx, "test:" + rand.Text()
}

// private starts a server that keeps its locks in a restart, unless flags say otherwise.
func private(t *testing.T, flags ...string) *servers.Server {
	return servers.Private(t, servers.Redis, append([]string{"--save", "", "--repl-diskless-sync-delay", "0"}, flags...)...)
}

func several(t *testing.T, n int, flags ...string) []*servers.Server {
	group := make([]*servers.Server, n)
	for i := range group {
		group[i] = private(t, flags...)
	}
	return group
}

func urlOf(group []*servers.Server, query string) string {
	var addrs []string
	for _, s := range group {
		addrs = append(addrs, s.Addr)
	}
	return "redis://" + strings.Join(addrs, ",") + "?" + query
}

// dial returns a client with the defaults of go-redis.
func dial(t *testing.T, addr string) *goredis.Client {
	return closing(t, goredis.NewClient(&goredis.Options{Addr: addr}))
}

func closing[C goredis.UniversalClient](t *testing.T, client C) C {
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func store(t *testing.T, url string) *targets.Client {
	t.Helper()
	s, err := targets.Dial(url)
	must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func open(t *testing.T, url string, opts ...sqllock.Option) *sqllock.Locker {
	t.Helper()
	return locker(t, store(t, url).Driver, opts...)
}

func locker(t *testing.T, d driver.Driver, opts ...sqllock.Option) *sqllock.Locker {
	l := sqllock.New(d, append([]sqllock.Option{sqllock.WithLease(longLease), sqllock.WithLogger(slog.New(slog.DiscardHandler))}, opts...)...)
	t.Cleanup(func() { _ = l.Close(context.Background()) }) // its server may be down by design
	return l
}

func proxied(t *testing.T, s *servers.Server) *proxy.Proxy {
	t.Helper()
	p, err := proxy.New(s.Addr)
	must(t, err)
	t.Cleanup(p.Close)
	return p
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// free takes a name that must not be busy.
func free(ctx context.Context, t *testing.T, l *sqllock.Locker, name string, opts ...sqllock.Option) *sqllock.Lock {
	t.Helper()
	lock, err := l.TryAcquire(ctx, name, opts...)
	must(t, err)
	return lock
}

func busy(ctx context.Context, t *testing.T, l *sqllock.Locker, name string) {
	t.Helper()
	_, err := l.TryAcquire(ctx, name)
	is(t, err, sqllock.ErrLocked)
}

// broken checks that err is not "busy", that it is ErrUnavailable or not as
// stated, and that it says all of the words.
func broken(t *testing.T, err error, unavailable bool, words ...string) {
	t.Helper()
	if err == nil || errors.Is(err, sqllock.ErrLocked) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, sqllock.ErrUnavailable) != unavailable {
		t.Fatalf("got %v, want a failure for which unavailable is %v", err, unavailable)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q does not say %q", err, word)
		}
	}
}

func rises(t *testing.T, earlier, later int64) {
	t.Helper()
	if later <= earlier {
		t.Errorf("token %d came after token %d", later, earlier)
	}
}

func await[T any](ctx context.Context, t *testing.T, c <-chan T, what string) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-ctx.Done():
		t.Fatalf("gave up waiting for %s", what)
		panic("unreachable")
	}
}

// eventually waits for a change in a server, which sends no event.
func eventually(ctx context.Context, t *testing.T, what string, happened func() bool) {
	t.Helper()
	for !happened() {
		await(ctx, t, time.After(10*time.Millisecond), what)
	}
}

func keys(ctx context.Context, t *testing.T, client *goredis.Client, pattern string) []string {
	t.Helper()
	found, err := client.Keys(ctx, pattern).Result()
	must(t, err)
	return found
}

func succeed(context.Context, *sqllock.Lock) error { return nil }

// request is an attempt for a driver that is called without a Locker.
func request(name string) driver.Request {
	return driver.Request{Name: name, ID: fmt.Sprintf("%x", rand.Text()[:16]), Owner: "test", Lease: longLease}
}

// key returns a key of the group of name, as the manual describes it.
func key(name, rest string) string {
	return fmt.Sprintf("sqllock:{%02x}:%s", crc32.ChecksumIEEE([]byte(name))%256, rest)
}

func lockKey(name string) string { return key(name, "lock:"+name) }

// calls returns how often a server has run a command, in scripts too.
func calls(ctx context.Context, t *testing.T, client *goredis.Client, command string) (n int) {
	t.Helper()
	info, err := client.InfoMap(ctx, "commandstats").Result()
	must(t, err)
	_, _ = fmt.Sscanf(info["Commandstats"]["cmdstat_"+command], "calls=%d", &n) // absent until its first call
	return n
}

func numbered(prefix string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint(prefix, ":", i)
	}
	return names
}

// tryAll tries all the names at once, and returns the locks that it got. The
// others must be busy.
func tryAll(ctx context.Context, t *testing.T, l *sqllock.Locker, names []string, opts ...sqllock.Option) []*sqllock.Lock {
	t.Helper()
	locks := make([]*sqllock.Lock, len(names))
	var group errgroup.Group
	for i, name := range names {
		group.Go(func() (err error) {
			if locks[i], err = l.TryAcquire(ctx, name, opts...); errors.Is(err, sqllock.ErrLocked) {
				return nil
			}
			return err
		})
	}
	must(t, group.Wait())
	return slices.DeleteFunc(locks, func(lock *sqllock.Lock) bool { return lock == nil })
}

// persistently tries a name until the store is available.
func persistently(ctx context.Context, t *testing.T, l *sqllock.Locker, name string) (lock *sqllock.Lock, err error) {
	t.Helper()
	eventually(ctx, t, "the store to be available", func() bool {
		lock, err = l.TryAcquire(ctx, name)
		return !errors.Is(err, sqllock.ErrUnavailable)
	})
	return lock, err
}
