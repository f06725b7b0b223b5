package table_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/proxy"
	"github.com/locks/locks/tests/internal/targets"
)

var pooled = append(kit.Networked, targets.PgBouncer)

// cutOff leaves every session of a client open on the server, and lets no more through.
func cutOff(network *proxy.Proxy) {
	network.Refuse(true)
	network.Silence()
}

// stickGuard leaves a guarded transaction open whose holder is cut off. It has written a row of "work".
func stickGuard(ctx context.Context, t *testing.T, s targets.Store, name string, level sql.IsolationLevel, mode sqllock.Option) {
	proxied, network := s.Proxied(t)
	db := proxied.DB(t)
	lock := kit.Free(ctx, t, targets.LockerOn(t, sqllock.Table(db)), name, kit.ShortLease, mode)
	tx := check.Begin(t, db, level)
	t.Cleanup(network.Close) // or the rollback would hang
	check.OK(t, lock.Guard(ctx, tx))
	_, err := tx.Exec("INSERT INTO work VALUES (1)")
	check.OK(t, err)
	cutOff(network)
}

// workIsUndone fails unless the writes of the stuck transactions are gone, with their row locks.
func workIsUndone(t *testing.T, s targets.Store) {
	t.Helper()
	tx := check.Begin(t, s.DB(t), sql.LevelReadCommitted)
	check.Is(t, tx.QueryRow("SELECT n FROM work FOR UPDATE").Scan(new(int)), sql.ErrNoRows)
}

func TestStuckGuardIsEnded(t *testing.T) {
	kit.Each(t, pooled, func(t *testing.T, ctx context.Context, s targets.Store) {
		check.OK(t, s.Exec("CREATE TABLE work (n int)"))
		var waits []<-chan *sqllock.Lock
		b := s.Locker(t)
		for name, mode := range modes {
			stickGuard(ctx, t, s, name, kit.Levels[len(waits)%len(kit.Levels)], mode)
			waits = append(waits, kit.Pending(ctx, t, b, name))
		}
		stickGuard(ctx, t, s, "only tried", sql.LevelDefault, sqllock.Option{})
		check.Eventually(t, "a try to get the name", func() bool {
			time.Sleep(100 * time.Millisecond)
			_, err := b.TryAcquire(ctx, "only tried")
			return err == nil
		})
		for _, next := range waits {
			kit.Granted(t, next)
		}
		workIsUndone(t, s)
	})
}

func TestStuckCommitOfDoTxIsEnded(t *testing.T) {
	kit.Each(t, pooled, func(t *testing.T, ctx context.Context, s targets.Store) {
		check.OK(t, s.Exec("CREATE TABLE work (n int)"))
		b := s.Locker(t)
		var ends []func()
		for _, level := range kit.Levels {
			proxied, network := s.Proxied(t)
			db, result := proxied.DB(t), make(chan error, 1)
			commit := network.HoldRequest(proxy.Commit)
			go func() {
				result <- targets.LockerOn(t, sqllock.Table(db)).DoTx(ctx, db, level.String(), func(_ context.Context, tx *sql.Tx) error {
					_, err := tx.Exec("INSERT INTO work VALUES (1)")
					return err
				}, kit.ShortLease, sqllock.WithTxOptions(sql.TxOptions{Isolation: level}))
			}()
			check.Receive(t, "the commit", commit.Caught)
			cutOff(network)
			next := kit.Pending(ctx, t, b, level.String())
			ends = append(ends, func() {
				kit.Granted(t, next)
				network.Close()
				check.Is(t, <-result, sqllock.ErrCommitUnknown)
			})
		}
		for _, end := range ends {
			end()
		}
		workIsUndone(t, s)
	})
}

func TestIdleGuardOfALiveHolderIsNeverEnded(t *testing.T) {
	kit.Slow(t)
	kit.Each(t, pooled, func(t *testing.T, ctx context.Context, s targets.Store) {
		lock := kit.Free(ctx, t, s.Locker(t), "n", kit.ShortLease)
		tx := guard(ctx, t, s, lock)
		// Another guard is ended meanwhile.
		stuck := kit.Free(ctx, t, s.Locker(t), "stuck", kit.ShortLease, sqllock.WithoutRenewal())
		guard(ctx, t, s, stuck)
		b := s.Locker(t)
		neighbour := kit.Pending(ctx, t, b, "stuck")

		_, err := b.Acquire(ctx, "n", sqllock.WithMaxWait(5*kit.Short))
		check.Is(t, err, sqllock.ErrLocked)
		kit.Granted(t, neighbour)
		check.OK(t, tx.Commit())
		check.OK(t, lock.Release(ctx))
	})
}

func TestStuckGuardOfOneNameOfASetSparesTheOthers(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		set, err := s.Locker(t).AcquireAll(ctx, []string{"live", "stuck"}, kit.ShortLease)
		check.OK(t, err)
		live, stuck := set.Locks()[0], set.Locks()[1]
		tx := guard(ctx, t, s, live)
		guard(ctx, t, s, stuck)
		check.OK(t, stuck.Release(ctx))
		kit.Acquire(ctx, t, s.Locker(t), "stuck")
		check.OK(t, tx.Commit())
	})
}

// ordinaryUser returns the store for a new user, who has every right in its database and none beyond.
func ordinaryUser(t *testing.T, s targets.Store) targets.Store {
	name, password := "user_"+strings.ToLower(rand.Text()[:12]), rand.Text()
	if s.IsPostgres() {
		check.OK(t, s.Exec(fmt.Sprintf("CREATE USER %s PASSWORD '%s'", name, password),
			"GRANT ALL ON ALL TABLES IN SCHEMA public TO "+name, "GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO "+name))
		t.Cleanup(func() { check.OK(t, s.Exec("DROP OWNED BY "+name, "DROP USER "+name)) })
	} else {
		check.OK(t, s.Exec(fmt.Sprintf("CREATE USER %s IDENTIFIED BY '%s'", name, password), "GRANT ALL ON * TO "+name))
		t.Cleanup(func() { check.OK(t, s.Exec("DROP USER "+name)) })
	}
	return s.As(name, password)
}

func TestUserEndsItsOwnStuckGuardAndIsToldOfAnothers(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		check.OK(t, s.Exec("CREATE TABLE work (n int)"))
		user := ordinaryUser(t, s)
		stickGuard(ctx, t, s, "another's", sql.LevelDefault, sqllock.Option{})
		stickGuard(ctx, t, user, "own", sql.LevelDefault, sqllock.Option{})
		l := user.Locker(t)
		kit.Acquire(ctx, t, l, "own")

		const remedy = "cannot end its session"
		_, err := l.TryAcquire(ctx, "another's")
		check.Is(t, err, sqllock.ErrLocked)
		check.Says(t, err, remedy)
		_, err = l.Acquire(ctx, "another's", sqllock.WithMaxWait(kit.Short))
		check.Says(t, err, remedy)
		check.Is(t, err, sqllock.ErrLocked)
		kit.Acquire(ctx, t, s.Locker(t), "another's")
	})
}
