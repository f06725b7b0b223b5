// Package upgrade_test runs processes of release 1 beside today's Lockers,
// before, during and after the migration to format 2.
package upgrade_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/release1"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

func TestMain(m *testing.M) { kit.Main(m) }

// mode is how a name is asked for.
type mode = release1.Options

var (
	exclusive = mode{Lease: check.LongLease}
	reader    = mode{Lease: check.LongLease, Shared: true}
	permit    = mode{Lease: check.LongLease, Limit: 2}
	modes     = map[string]mode{"exclusive": exclusive, "reader": reader, "permit": permit}
)

// client is a Locker of either release.
type client interface {
	acquire(ctx context.Context, name string, m mode) (lock, error)
	try(ctx context.Context, name string, m mode) (lock, error)
	once(ctx context.Context, name string, tick time.Time) (ran bool, err error)
	List(ctx context.Context, prefix string) ([]sqllock.Info, error)
	Revoke(ctx context.Context, name string) error
	ForceRelease(ctx context.Context, name string) error
}

type lock interface {
	Token() int64
	Err() error
	Release(ctx context.Context) error
	// guard leaves a guarded transaction open until commit is called.
	guard(ctx context.Context) (commit func() error, err error)
}

type oldClient struct{ *release1.Client }

func startOld(t *testing.T, s targets.Store) oldClient { return oldClient{release1.Start(t, s)} }

func (c oldClient) acquire(ctx context.Context, name string, m mode) (lock, error) {
	k, err := c.Acquire(ctx, name, m)
	return oldLock{k}, err
}

func (c oldClient) try(ctx context.Context, name string, m mode) (lock, error) {
	k, err := c.TryAcquire(ctx, name, m)
	return oldLock{k}, err
}

func (c oldClient) once(ctx context.Context, name string, tick time.Time) (bool, error) {
	return c.Once(ctx, name, tick, exclusive)
}

type oldLock struct{ *release1.Lock }

func (k oldLock) guard(ctx context.Context) (func() error, error) {
	tx, err := k.Guard(ctx)
	return tx.Commit, err
}

type newClient struct {
	*sqllock.Locker
	db *sql.DB
}

func startNew(t *testing.T, s targets.Store) newClient { return newClient{s.Locker(t), s.DB(t)} }

func options(m mode) []sqllock.Option {
	opts := []sqllock.Option{sqllock.WithLease(m.Lease)}
	if m.Shared {
		opts = append(opts, sqllock.Shared())
	}
	if m.Limit > 0 {
		opts = append(opts, sqllock.WithLimit(m.Limit))
	}
	return opts
}

func (c newClient) acquire(ctx context.Context, name string, m mode) (lock, error) {
	k, err := c.Acquire(ctx, name, options(m)...)
	return newLock{k, c.db}, err
}

func (c newClient) try(ctx context.Context, name string, m mode) (lock, error) {
	k, err := c.TryAcquire(ctx, name, options(m)...)
	return newLock{k, c.db}, err
}

func (c newClient) once(ctx context.Context, name string, tick time.Time) (bool, error) {
	return c.Once(ctx, name, tick, func(context.Context, *sqllock.Lock) error { return nil })
}

type newLock struct {
	*sqllock.Lock
	db *sql.DB
}

func (k newLock) guard(ctx context.Context) (func() error, error) {
	tx, err := k.db.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	if err := k.Guard(ctx, tx); err != nil {
		_ = tx.Rollback()
		return nil, err
	}
	return tx.Commit, nil
}

// onRelease1 runs test on each server, in a database that old has migrated.
func onRelease1(t *testing.T, all []targets.Target, test func(t *testing.T, ctx context.Context, s targets.Store, old oldClient)) {
	_, err := release1.Build("tests/internal/release1/client") // before any clock starts
	servers.Need(t, err)
	kit.EachEmpty(t, all, func(t *testing.T, ctx context.Context, s targets.Store) {
		old := startOld(t, s)
		check.OK(t, old.Up(ctx))
		test(t, ctx, s, old)
	})
}

// bothWays runs test with each release as a and the other as b, on the old schema
// and on the new. Each run has a name, and a prefix for names, of its own.
func bothWays(t *testing.T, test func(t *testing.T, ctx context.Context, a, b client, name string)) {
	onRelease1(t, kit.Networked, func(t *testing.T, _ context.Context, s targets.Store, old oldClient) {
		for _, phase := range []string{"before", "after"} {
			if phase == "after" {
				check.OK(t, s.Migrate())
			}
			today := startNew(t, s)
			t.Run(phase+"/old first", func(t *testing.T) { test(t, check.Context(t), old, today, t.Name()) })
			t.Run(phase+"/new first", func(t *testing.T) { test(t, check.Context(t), today, old, t.Name()) })
		}
	})
}

// free takes a name that must not be busy.
func free(ctx context.Context, t *testing.T, c client, name string, m mode) lock {
	t.Helper()
	k, err := c.try(ctx, name, m)
	if err != nil {
		t.Fatalf("%q as %+v: %v", name, m, err)
	}
	return k
}

// pending starts to wait for a name, and returns the function that awaits the grant.
func pending(ctx context.Context, t *testing.T, c client, name string, m mode) func() lock {
	var (
		k    lock
		err  error
		done = make(chan struct{})
	)
	go func() {
		defer close(done)
		k, err = c.acquire(ctx, name, m)
	}()
	t.Cleanup(func() { <-done })
	return func() lock {
		t.Helper()
		<-done
		check.OK(t, err)
		return k
	}
}

// queued waits until c sees n waiters for a held name.
func queued(ctx context.Context, t *testing.T, c client, name string, n int) {
	t.Helper()
	check.Eventually(t, "the queue of "+name, func() bool {
		infos, err := c.List(ctx, name)
		check.OK(t, err)
		return len(infos) > 0 && len(infos[0].Waiters) == n
	})
}

func (c newClient) Revoke(ctx context.Context, name string) error { return c.Locker.Revoke(ctx, name) }

func (c newClient) ForceRelease(ctx context.Context, name string) error {
	return c.Locker.ForceRelease(ctx, name)
}
