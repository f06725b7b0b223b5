// Package table_test tests the lock table on each SQL server.
package table_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/child"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

func TestMain(m *testing.M) {
	child.Main()
	servers.Main(m)
}

const short = 2 * time.Second

var (
	shortLease = sqllock.WithLease(short)
	longLease  = sqllock.WithLease(check.LongLease)

	innoDB    = []targets.Target{targets.MySQL, targets.MariaDB}
	networked = []targets.Target{targets.Postgres, targets.MySQL, targets.MariaDB}
	engines   = []targets.Target{targets.Postgres, targets.MySQL, targets.MariaDB, targets.SQLite}
)

func each(t *testing.T, all []targets.Target, test func(t *testing.T, ctx context.Context, s targets.Store)) {
	t.Parallel()
	targets.Each(t, all, func(t *testing.T, s targets.Store) { test(t, check.Context(t), s) })
}

func acquire(ctx context.Context, t *testing.T, l *sqllock.Locker, name string, opts ...sqllock.Option) *sqllock.Lock {
	t.Helper()
	lock, err := l.Acquire(ctx, name, opts...)
	check.OK(t, err)
	return lock
}

// free is acquire for a name that must not be busy.
func free(ctx context.Context, t *testing.T, l *sqllock.Locker, name string, opts ...sqllock.Option) *sqllock.Lock {
	t.Helper()
	lock, err := l.TryAcquire(ctx, name, opts...)
	check.OK(t, err)
	return lock
}

func busy(ctx context.Context, t *testing.T, l *sqllock.Locker, name string, opts ...sqllock.Option) {
	t.Helper()
	_, err := l.TryAcquire(ctx, name, opts...)
	check.Is(t, err, sqllock.ErrLocked)
}

// pending starts an Acquire. Its channel gets nil if that fails.
func pending(ctx context.Context, t *testing.T, l *sqllock.Locker, name string, opts ...sqllock.Option) <-chan *sqllock.Lock {
	granted := make(chan *sqllock.Lock, 1)
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait) // ctx ends before that
	wg.Go(func() {
		lock, err := l.Acquire(ctx, name, opts...)
		if err != nil && ctx.Err() == nil {
			t.Error(err)
		}
		granted <- lock
	})
	return granted
}

func granted(t *testing.T, c <-chan *sqllock.Lock) *sqllock.Lock {
	t.Helper()
	lock := check.Receive(t, "a grant", c)
	if lock == nil {
		t.Fatal("the wait ended with an error")
	}
	return lock
}

// queued waits until a held name has n waiters, and returns them.
func queued(ctx context.Context, t *testing.T, l *sqllock.Locker, name string, n int) (waiters []sqllock.Waiter) {
	t.Helper()
	check.Eventually(t, "the queue", func() bool {
		infos, err := l.List(ctx, name)
		if err != nil {
			t.Fatalf("%v, with %v queued where %d are due", err, waiters, n)
		}
		if len(infos) > 0 {
			waiters = infos[0].Waiters
		}
		return len(waiters) == n
	})
	return waiters
}
