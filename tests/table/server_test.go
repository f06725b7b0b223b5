package table_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

func TestTwoDatabasesShareNoLocks(t *testing.T) {
	kit.Each(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		kit.Free(ctx, t, s.Locker(t), "leader")
		kit.Free(ctx, t, s.Fresh(t).Locker(t), "leader")
	})
}

func TestTwoSchemasShareNoLocks(t *testing.T) {
	kit.Each(t, []targets.Target{targets.Postgres, targets.PostgresPQ}, func(t *testing.T, ctx context.Context, s targets.Store) {
		kit.Free(ctx, t, s.Locker(t), "leader")
		check.OK(t, s.Exec("CREATE SCHEMA other"))
		other := s.With("search_path", "other")
		check.OK(t, other.Migrate())
		kit.Free(ctx, t, other.Locker(t), "leader")
	})
}

// exercise takes names that differ only just.
func exercise(ctx context.Context, t *testing.T, s targets.Store, a *sqllock.Locker) {
	t.Helper()
	long, b := strings.Repeat("x", 511), s.Locker(t)
	names := []string{"job", "Job", "job ", "jób", "😀", "😁", long + "a", long + "b", `'; DROP TABLE sqllock_locks; --`, `\'`, "$1 ? %s"}
	tokens := map[string]int64{}
	for range 2 {
		var locks []*sqllock.Lock
		for _, name := range names {
			lock := kit.Free(ctx, t, a, name, sqllock.WithOwner(name[:min(len(name), 255)]))
			if lock.Token() <= tokens[name] {
				t.Errorf("the token of %q went from %d to %d", name, tokens[name], lock.Token())
			}
			tokens[name], locks = lock.Token(), append(locks, lock)
			kit.Busy(ctx, t, a, name)
			kit.Busy(ctx, t, b, name)
		}
		infos, err := a.List(ctx, "")
		check.OK(t, err)
		check.Equal(t, "names listed", len(infos), len(names))
		for _, info := range infos {
			check.Equal(t, "the listed token", info.Token, tokens[info.Name])
			check.Equal(t, "the listed owner", info.Owner, info.Name[:min(len(info.Name), 255)])
		}
		for _, lock := range locks {
			check.OK(t, lock.Release(ctx))
		}
		infos, err = b.List(ctx, "")
		check.OK(t, err)
		check.Equal(t, "names listed after their release", len(infos), 0)
	}
}

func TestMySQLSettingsMakeNoDifference(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{
		"sql_mode=''", "sql_mode='ANSI,NO_BACKSLASH_ESCAPES'", "clientFoundRows=true", "parseTime=true", "interpolateParams=true",
		"charset=latin1", "sql_select_limit=1", "time_zone='-09:30'", "sql_safe_updates=1", "completion_type='CHAIN'",
	} {
		t.Run(setting, func(t *testing.T) {
			kit.Each(t, kit.InnoDB, func(t *testing.T, ctx context.Context, s targets.Store) {
				key, value, _ := strings.Cut(setting, "=")
				db := s.With(key, value).DB(t)
				db.SetMaxOpenConns(1)
				session := func() (state string) {
					check.OK(t, db.QueryRow("SELECT CONCAT_WS(' ', CONNECTION_ID(), @@autocommit, @@sql_mode, @@time_zone, @@innodb_lock_wait_timeout)").Scan(&state))
					return state
				}
				before := session()
				exercise(ctx, t, s, targets.LockerOn(t, sqllock.Table(db)))
				check.Equal(t, "the session", session(), before)
			})
		})
	}
}

func TestPostgresSettingsMakeNoDifference(t *testing.T) {
	kit.Each(t, []targets.Target{targets.Postgres, targets.PostgresPQ}, func(t *testing.T, ctx context.Context, s targets.Store) {
		db := s.With("default_transaction_isolation", "serializable").With("standard_conforming_strings", "off").With("synchronous_commit", "off").DB(t)
		db.SetMaxOpenConns(1)
		session := func() (state string) {
			check.OK(t, db.QueryRow("SELECT pg_backend_pid() || string_agg(setting, ' ' ORDER BY name) FROM pg_settings WHERE name NOT LIKE 'plpgsql.%'").Scan(&state))
			return state
		}
		before := session()
		exercise(ctx, t, s, targets.LockerOn(t, sqllock.Table(db)))
		check.Equal(t, "the session", session(), before)
	})
}

func TestAutocommitOffIsRefused(t *testing.T) {
	kit.Each(t, kit.InnoDB, func(t *testing.T, ctx context.Context, s targets.Store) {
		_, err := s.With("autocommit", "0").Locker(t).Acquire(ctx, "n")
		check.Says(t, err, "autocommit=0")

		// If the application turns it off on a connection later, a release still commits.
		db := s.DB(t)
		db.SetMaxOpenConns(1)
		l, other := targets.LockerOn(t, sqllock.Table(db)), s.Locker(t)
		lock := kit.Acquire(ctx, t, l, "n")
		check.Exec(t, db, "SET autocommit = 0")
		check.OK(t, lock.Release(ctx))
		kit.Free(ctx, t, other, "n")
		_, err = l.Acquire(ctx, "new")
		check.Says(t, err, "autocommit=0")
		kit.Free(ctx, t, other, "new")
	})
}

// It takes the whole machine, so it does not run beside the tests of short leases.
func TestChurnMeetsNoDeadlock(t *testing.T) {
	var alone sync.Mutex // each server's pollers keep the machine busy
	targets.Each(t, kit.Networked, func(t *testing.T, s targets.Store) {
		alone.Lock()
		t.Cleanup(alone.Unlock)
		ctx := check.Context(t)
		var (
			group   errgroup.Group
			holders sync.Map
			fresh   atomic.Int64
		)
		for range 32 {
			db := s.DB(t)
			db.SetMaxOpenConns(1)
			l := targets.LockerOn(t, sqllock.Table(db))
			hold := func(name string) error {
				return l.Do(ctx, name, func(_ context.Context, lock *sqllock.Lock) error {
					if _, taken := holders.LoadOrStore(name, true); taken {
						return fmt.Errorf("%q has two holders", name)
					}
					defer holders.Delete(name)
					return db.PingContext(ctx)
				})
			}
			group.Go(func() (err error) {
				for i := 0; i < 12 && err == nil; i++ {
					if i < 2 {
						err = hold("one")
					} else { // three clients race for each new name
						err = hold(fmt.Sprintf("new%04d", fresh.Add(1)/3))
					}
				}
				return err
			})
		}
		check.OK(t, group.Wait())
	})
}

// The standby is away, so each durable commit waits until an operator cancels that.
func TestCommitThatNoStandbyHasDoesNotCount(t *testing.T) {
	t.Parallel()
	server := servers.Private(t, servers.Postgres, "-c", "synchronous_standby_names=away", "-c", "synchronous_commit=local")
	s, _, err := targets.Postgres.CreateOn(server)
	check.OK(t, err)
	check.OK(t, s.Migrate())
	ctx, admin, db := check.Context(t), s.DB(t), s.DB(t)
	db.SetMaxOpenConns(1)
	d := sqllock.Table(db).(table)
	g, detached := grant(ctx, t, d, "held"), grant(ctx, t, d, "detached")
	check.OK(t, d.Detach(ctx, detached, check.LongLease))
	check.Exec(t, admin, "ALTER ROLE postgres SET synchronous_commit = on")
	check.Exec(t, db, "SET synchronous_commit = on")
	l := targets.LockerOn(t, d)

	for name, step := range map[string]func() error{
		"a grant":     func() error { _, err := l.TryAcquire(ctx, "n"); return err },
		"a set":       func() error { _, err := l.AcquireAll(ctx, []string{"a", "b"}); return err },
		"a renewal":   func() error { return d.Renew(ctx, []driver.Grant{g})[0] },
		"a new lease": func() error { return d.(driver.Keeper).Extend(ctx, g, time.Hour) },
		"a tick":      func() error { return d.(driver.TickRecorder).RecordTick(ctx, g, time.Now()) },
		"a resume": func() error {
			req := driver.Request{Name: "detached", ID: newID(), Lease: check.LongLease}
			defer func() { _ = d.Release(ctx, req.Grant(0)) }()
			_, err := d.Resume(ctx, detached, req)
			return err
		},
	} {
		result := make(chan error, 1)
		go func() { result <- step() }()
		check.Eventually(t, name, func() bool {
			check.Exec(t, admin, "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
			return len(result) > 0
		})
		if err := <-result; !errors.Is(err, sqllock.ErrUnavailable) {
			t.Errorf("%s that no standby has: got %v", name, err)
		}
	}
}

func TestLockOutlivesACrashOfTheServer(t *testing.T) {
	t.Parallel()
	for _, target := range kit.Networked {
		t.Run(target.Name, func(t *testing.T) {
			t.Parallel()
			server := servers.Private(t, target.Kind)
			s, _, err := target.CreateOn(server)
			check.OK(t, err)
			check.OK(t, s.Migrate())
			ctx := check.Context(t)
			if s.IsPostgres() { // a grant is durable even so
				s = s.With("synchronous_commit", "off")
			}
			lock := kit.Acquire(ctx, t, s.Locker(t), "n", kit.LongLease)
			server.Crash()
			check.OK(t, server.Start())
			kit.Busy(ctx, t, s.Locker(t), "n")
			check.OK(t, guard(ctx, t, s, lock).Commit())
			check.OK(t, lock.Release(ctx))
			kit.Free(ctx, t, s.Locker(t), "n")
		})
	}
}

func TestLockOutlivesTheServersIdleTimeout(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		impatient := s.With("wait_timeout", "1")
		if s.IsPostgres() {
			impatient = s.With("idle_session_timeout", "1000")
		}
		lock := kit.Acquire(ctx, t, impatient.Locker(t), "n", sqllock.WithLease(2*kit.Short))
		_, err := s.Locker(t).Acquire(ctx, "n", sqllock.WithMaxWait(lock.Lease()))
		check.Is(t, err, sqllock.ErrLocked)
		check.OK(t, lock.Release(ctx))
	})
}
