package sqllock_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/sqllock/memlock"
)

// The tests of this package are of the Locker's policy, on synctest's clock.
// Those in tests/ are on real servers.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// link is one client's way to the in-memory store.
type link struct {
	store    driver.Driver
	down     atomic.Bool  // calls fail at once
	silent   atomic.Bool  // calls get no answer
	delay    atomic.Int64 // of the answer to an Acquire
	acquires atomic.Int64
	renewals atomic.Int64
}

func (k *link) send(ctx context.Context) error {
	if k.silent.Load() {
		<-ctx.Done()
		return ctx.Err()
	}
	if k.down.Load() {
		return driver.ErrUnavailable
	}
	return nil
}

func (k *link) Acquire(ctx context.Context, req driver.Request) (driver.Grant, error) {
	k.acquires.Add(1)
	if err := k.send(ctx); err != nil {
		return driver.Grant{}, err
	}
	g, err := k.store.Acquire(ctx, req)
	select {
	case <-time.After(time.Duration(k.delay.Load())):
		return g, err
	case <-ctx.Done():
		return driver.Grant{}, ctx.Err()
	}
}

func (k *link) Renew(ctx context.Context, grants []driver.Grant) []error {
	k.renewals.Add(1)
	if err := k.send(ctx); err != nil {
		return slices.Repeat([]error{err}, len(grants))
	}
	return k.store.Renew(ctx, grants)
}

func (k *link) Release(ctx context.Context, g driver.Grant) error {
	if err := k.send(ctx); err != nil {
		return err
	}
	return k.store.Release(ctx, g)
}

// world has a Locker a behind a link, and a Locker b straight on the store.
type world struct {
	*testing.T
	ctx  context.Context
	link *link
	a, b *sqllock.Locker
}

func inWorld(t *testing.T, test func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		store := memlock.New()
		w := &world{T: t, ctx: t.Context(), link: &link{store: store}, b: sqllock.New(store, quiet)}
		w.a = sqllock.New(w.link, quiet)
		defer func() { _, _ = w.a.Close(w.ctx), w.b.Close(w.ctx) }()
		test(w)
	})
}

var quiet = sqllock.WithLogger(slog.New(slog.DiscardHandler))

// full is all that the in-memory store can do, for a test's driver to embed.
type full interface {
	driver.Driver
	driver.Resumer
	driver.Inspector
	driver.TickRecorder
}

func (w *world) store() full { return w.link.store.(full) }

// locker returns a further Locker, which is closed at the test's end.
func (w *world) locker(d driver.Driver, opts ...sqllock.Option) *sqllock.Locker {
	l := sqllock.New(d, append([]sqllock.Option{quiet}, opts...)...)
	w.Cleanup(func() { _ = l.Close(context.Background()) })
	return l
}

func (w *world) is(err, want error) {
	w.Helper()
	if !errors.Is(err, want) {
		w.Fatalf("got %v, want %v", err, want)
	}
}

func (w *world) take(ctx context.Context, l *sqllock.Locker, name string, opts ...sqllock.Option) *sqllock.Lock {
	w.Helper()
	lock, err := l.TryAcquire(ctx, name, opts...)
	w.is(err, nil)
	return lock
}

func (w *world) refused(ctx context.Context, l *sqllock.Locker, name string, want error, opts ...sqllock.Option) {
	w.Helper()
	_, err := l.TryAcquire(ctx, name, opts...)
	w.is(err, want)
}

func (w *world) took(start time.Time, want time.Duration) {
	w.Helper()
	if got := time.Since(start); got != want {
		w.Errorf("took %v, want %v", got, want)
	}
}

// logbook keeps what a Locker logs.
type logbook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logbook) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logbook) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (b *logbook) option() sqllock.Option {
	return sqllock.WithLogger(slog.New(slog.NewTextHandler(b, nil)))
}

func (w *world) logged(b *logbook, words string, times int) {
	w.Helper()
	if text := b.String(); strings.Count(text, words) != times {
		w.Errorf("the log has %q, want %q %d times", text, words, times)
	}
}
