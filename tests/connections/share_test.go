package connections

import (
	"context"
	"database/sql"
	"sync"
	"testing"
	"time"

	"github.com/locks/locks/dialect"
	"github.com/locks/locks/internal/sqlconn"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

// share is the lock table's share of a pool on Postgres.
type share struct {
	*sqlconn.Pool
	t   *testing.T
	ctx context.Context
}

func retained(t *testing.T, db *sql.DB) share {
	s := share{sqlconn.Share(db, dialect.Explain), t, check.Context(t)}
	s.Retain()
	t.Cleanup(s.Release)
	return s
}

func (s share) take(from func(context.Context) (*sqlconn.Conn, error)) *sqlconn.Conn {
	s.t.Helper()
	conn, err := from(s.ctx)
	check.OK(s.t, err)
	return conn
}

func noDialect(context.Context, *sql.Conn) (store.Dialect, error) { return nil, nil }

type lender func(context.Context, time.Duration, sqlconn.Detector, func(context.Context, *sql.Conn, store.Dialect) error) error

// session returns the server's process behind the connection that lend gives.
func (s share) session(lend lender, limit time.Duration) (pid int, err error) {
	err = lend(s.ctx, limit, noDialect, func(ctx context.Context, conn *sql.Conn, _ store.Dialect) error {
		return conn.QueryRowContext(ctx, "SELECT pg_backend_pid()").Scan(&pid)
	})
	return pid, err
}

func (s share) served(lend lender) int {
	s.t.Helper()
	pid, err := s.session(lend, 10*time.Second)
	check.OK(s.t, err)
	return pid
}

// crowd has the application take every connection that db gives, until the test ends.
func crowd(t *testing.T, db *sql.DB) {
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	t.Cleanup(func() { cancel(); wg.Wait() })
	before := db.Stats()
	for range before.MaxOpenConnections + 1 {
		wg.Go(func() {
			if conn, err := db.Conn(ctx); err == nil {
				<-ctx.Done()
				_ = conn.Close()
			}
		})
	}
	check.Eventually(t, "the application to wait", func() bool { return db.Stats().WaitCount > before.WaitCount })
}

func TestThirdConnectionIsForHeartbeats(t *testing.T) {
	t.Parallel()
	db := targets.Postgres.Empty(t).DB(t)
	s := retained(t, db)
	spare, busy := s.take(s.Spare), s.take(s.Get)
	_, err := s.session(s.Do, 50*time.Millisecond)
	check.Is(t, err, sqlconn.ErrNoConnection)
	s.served(s.Urgent)
	_, err = s.session(s.Do, 50*time.Millisecond)
	check.Is(t, err, sqlconn.ErrNoConnection)

	spare.Put()
	busy.Put()
	check.Eventually(t, "one connection to be kept", func() bool { return db.Stats().InUse == 1 })
}

func TestBellAndChoreLeaveTheHeartbeatItsConnection(t *testing.T) {
	t.Parallel()
	s := retained(t, targets.Postgres.Empty(t).DB(t))
	bell, chore := s.take(s.Spare), s.take(s.Spare)
	defer bell.Put()
	defer chore.Put()
	_, err := s.session(s.Do, 50*time.Millisecond)
	check.Is(t, err, sqlconn.ErrNoConnection)
	s.served(s.Urgent)
}

func TestHeartbeatGoesFirstInASmallPool(t *testing.T) {
	t.Parallel()
	db := targets.Postgres.Empty(t).DB(t)
	db.SetMaxOpenConns(1)
	s := retained(t, db)
	_, err := s.Spare(s.ctx)
	check.Is(t, err, sqlconn.ErrNoSpare)

	busy, order := s.take(s.Get), make(chan string, 2)
	var wg sync.WaitGroup
	for i, lend := range []lender{s.Do, s.Urgent} {
		wg.Go(func() {
			_ = lend(s.ctx, time.Minute, noDialect, func(context.Context, *sql.Conn, store.Dialect) error {
				order <- []string{"ordinary", "urgent"}[i]
				return nil
			})
		})
		check.Eventually(t, "the caller to wait", func() bool { return db.Stats().WaitCount > int64(i) })
	}
	busy.Put()
	check.Equal(t, "the first to be served", check.Receive(t, "a caller", order), "urgent")
	check.Equal(t, "the second", check.Receive(t, "a caller", order), "ordinary")
	wg.Wait()
	check.Eventually(t, "the connection to go back", func() bool { return db.Stats().InUse == 0 })
}

func TestBusyApplicationStarvesNoHeartbeatOrRelease(t *testing.T) {
	t.Parallel()
	db := targets.Postgres.Empty(t).DB(t)
	db.SetMaxOpenConns(4)
	db.SetConnMaxLifetime(time.Second)
	s := retained(t, db)
	kept := s.served(s.Do)
	crowd(t, db)
	soon, cancel := context.WithTimeout(s.ctx, 2*time.Second)
	defer cancel()
	_, err := s.Spare(soon)
	check.Is(t, err, sqlconn.ErrNoConnection)
	check.Equal(t, "the session of a heartbeat", s.served(s.Urgent), kept)
	check.Equal(t, "the session of a release", s.served(s.Do), kept)
}

func TestLoneCallerNeedsOneConnection(t *testing.T) {
	t.Parallel()
	db, dialer := gated(t, targets.Postgres.Empty(t))
	close(dialer.open)
	check.OK(t, db.PingContext(t.Context()))
	s := retained(t, db)
	for range 4 {
		s.served(s.Do)
		s.served(s.Urgent)
		time.Sleep(500 * time.Millisecond) // the kept connection falls due meanwhile
	}
	check.Equal(t, "dials", dialer.dials.Load(), 1)
}

func TestKeptConnectionEndsWithItsLifetime(t *testing.T) {
	t.Parallel()
	for name, others := range map[string]int{"quiet": 0, "beside the application": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store := targets.Postgres.Empty(t)
			db, admin := store.DB(t), store.DB(t)
			db.SetConnMaxLifetime(time.Second)
			check.OK(t, db.PingContext(t.Context()))
			s := retained(t, db)
			for range others {
				conn, err := db.Conn(s.ctx)
				check.OK(t, err)
				defer func() { _ = conn.Close() }()
			}
			kept := s.served(s.Do)
			check.Eventually(t, "the session to end", func() bool {
				var alive bool
				check.OK(t, admin.QueryRowContext(s.ctx, "SELECT count(*) > 0 FROM pg_stat_activity WHERE pid = $1", kept).Scan(&alive))
				return !alive
			})
			check.Eventually(t, "another to be kept", func() bool { return db.Stats().InUse == others+1 })
		})
	}
}

func TestClosedPoolGrantsNothing(t *testing.T) {
	each(t, all, func(t *testing.T, ctx context.Context, s targets.Store, locker lockerFunc) {
		db := s.DB(t)
		l := locker(db)
		lock := kit.Acquire(ctx, t, l, "held")
		check.OK(t, db.Close())
		_, err := l.TryAcquire(ctx, "n")
		check.Says(t, err, "database is closed")
		_ = lock.Release(ctx) // which cannot be sent either
		check.Eventually(t, "every connection to close", func() bool { return db.Stats().OpenConnections == 0 })
	})
}

func TestSearchForALiveConnectionTakesThreeAtMost(t *testing.T) {
	t.Parallel()
	far, network := targets.Postgres.Empty(t).Proxied(t)
	db := far.DB(t)
	s := retained(t, db)
	fill(s.ctx, t, db, dead)
	s.served(s.Do)
	network.Latency(40 * time.Millisecond)
	_, err := s.session(s.Urgent, 10*time.Millisecond)
	check.Says(t, err, "no answer")

	done := make(chan error, 1)
	go func() {
		_, err := s.session(s.Urgent, 10*time.Second)
		done <- err
	}()
	for ; len(done) == 0; time.Sleep(time.Millisecond) {
		if n := db.Stats().InUse; n > sqlconn.MaxShared {
			t.Fatalf("%d connections are in use", n)
		}
	}
	check.OK(t, <-done)
	if open := db.Stats().OpenConnections; open < dead/2 {
		t.Errorf("of %d sound connections, %d are left", dead, open)
	}
}
