package sessions

import (
	"database/sql"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/XSAM/otelsql"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

func TestDatabasesDoNotShareLocks(t *testing.T) {
	t.Parallel()
	everywhere(t, func(b bench) {
		b.take(b.client(), "leader")
		b.busy(b.client(), "leader")
		b.Store = b.Fresh(b.T)
		b.take(b.client(), "leader")
	})
}

func TestAdvisoryLocksStandApart(t *testing.T) {
	t.Parallel()
	on(t, "all", direct, func(b bench) {
		db := b.pool(0)
		b.take(b.lockerOn(sqllock.Table(db)), "job")
		b.take(b.lockerOn(sqllock.Rows(db)), "row")
		b.take(b.lockerOn(sqllock.Advisory(db)), "job")
		b.take(b.lockerOn(sqllock.Advisory(db)), "row")
	})
}

func TestMySQLSettings(t *testing.T) {
	t.Parallel()
	test := func(b bench) {
		for _, setting := range [][2]string{
			{"clientFoundRows", "true"}, {"parseTime", "true"}, {"interpolateParams", "true"}, {"time_zone", "'+09:00'"},
			{"sql_mode", "'ANSI,NO_BACKSLASH_ESCAPES'"}, {"sql_select_limit", "1"}, {"charset", "latin1"}, {"sql_safe_updates", "1"},
		} {
			plain, odd, name := b.client(), b, "é😀"+setting[0]
			odd.Store = b.With(setting[0], setting[1])
			first := b.take(plain, name)
			db := odd.pool(0)
			b.busy(b.locker(db), name)
			b.must(first.Release(b.ctx))
			second := b.take(b.locker(db), name)
			if gap := time.Duration(second.Token()-first.Token()) * time.Microsecond; gap <= 0 || gap > patience {
				b.Errorf("with %s, the token moved by %v", setting[0], gap)
			}
			b.busy(plain, name)
			b.must(second.Release(b.ctx))
			tx := b.begin(db, sql.LevelDefault)
			b.must(sqllock.LockTx(b.ctx, db, tx, name))
			b.must(tx.Commit())
		}

		b.Store = b.With("autocommit", "0")
		db := b.pool(0)
		_, err := b.locker(db).Acquire(b.ctx, "job")
		b.says(err, errors.ErrUnsupported, "autocommit")
		b.says(sqllock.LockTx(b.ctx, db, b.begin(db, sql.LevelDefault), "job"), errors.ErrUnsupported, "autocommit")
	}
	on(t, "rows", kit.InnoDB, test)
	on(t, "advisory", kit.InnoDB, test)
}

// wrapped returns a pool whose driver is hidden by a tracing wrapper.
func (b bench) wrapped() *sql.DB {
	name := "pgx"
	if b.PQ {
		name = "postgres"
	}
	db, err := otelsql.Open(name, b.URL)
	b.must(err)
	b.Cleanup(func() { _ = db.Close() })
	return db
}

func TestAdvisoryRefusesAPooler(t *testing.T) {
	t.Parallel()
	on(t, "advisory", pooled, func(b bench) {
		for _, db := range []*sql.DB{b.pool(0), b.wrapped()} {
			for range 2 {
				_, err := b.locker(db).Acquire(b.ctx, "job")
				b.says(err, errors.ErrUnsupported, "pooler")
			}
		}

		b.Store = b.Via(servers.Private(b.T, servers.PgBouncer, "pool_mode = session").Addr)
		vouched := func() *sqllock.Locker { return b.lockerOn(sqllock.Advisory(b.pool(0), sqllock.BehindSessionPooler())) }
		lock := b.take(vouched(), "job", sqllock.WithLease(time.Second))
		_, err := vouched().Acquire(b.ctx, "job", sqllock.WithMaxWait(lock.Lease()))
		b.is(err, sqllock.ErrLocked)
		b.must(lock.Release(b.ctx))
		b.take(vouched(), "job")
	})
	on(t, "advisory", []targets.Target{targets.Postgres, targets.PostgresPQ}, func(b bench) {
		b.take(b.locker(b.wrapped()), "job")
		b.busy(b.client(), "job")
	})
}

func TestSQLiteIsRefused(t *testing.T) {
	t.Parallel()
	b := newBench(t, targets.SQLite.Fresh(t), "")
	db := b.pool(0)
	for _, b.Strategy = range []string{"rows", "advisory"} {
		_, err := b.locker(db).Acquire(b.ctx, "job")
		b.says(err, errors.ErrUnsupported, "sqllock.Table")
	}
	b.says(sqllock.LockTx(b.ctx, db, b.begin(db, sql.LevelDefault), "job"), errors.ErrUnsupported, "sqllock.Table")
}

func TestOnlyRowsNeedMigrations(t *testing.T) {
	t.Parallel()
	for _, target := range direct {
		t.Run(target.Name, func(t *testing.T) {
			b := newBench(t, target.Empty(t), "rows")
			db := b.pool(0)
			_, err := b.locker(db).Acquire(b.ctx, "job")
			b.is(err, sqllock.ErrNotMigrated)
			b.is(sqllock.LockTx(b.ctx, db, b.begin(db, sql.LevelDefault), "job"), sqllock.ErrNotMigrated)
			b.is(sqllock.TryLockTx(b.ctx, db, b.begin(db, sql.LevelDefault), "job"), sqllock.ErrNotMigrated)
			b.take(b.lockerOn(sqllock.Advisory(db)), "job")
		})
	}
}

func TestBadPools(t *testing.T) {
	t.Parallel()
	everywhere(t, func(b bench) {
		closed := b.pool(0)
		b.must(closed.Close())
		down, p := b.proxied()
		p.Refuse(true)
		_, err := down.Acquire(b.ctx, "job")
		b.is(err, sqllock.ErrUnavailable)
		for text, db := range map[string]*sql.DB{"is nil": nil, "is closed": closed} {
			_, err := b.locker(db).Acquire(b.ctx, "job")
			if err == nil || errors.Is(err, sqllock.ErrUnavailable) || errors.Is(err, sqllock.ErrLocked) || !strings.Contains(err.Error(), text) {
				b.Errorf("a pool that %s gave %v, want an error that says so and invites no retry", text, err)
			}
			if db == nil {
				b.is(err, sqllock.ErrInvalidArgument)
			}
		}
	})
}

// private returns a fresh store on a server of the test's own.
func private(t *testing.T, target targets.Target, flags ...string) (bench, *servers.Server) {
	server := servers.Private(t, target.Kind, flags...)
	s, _, err := target.CreateOn(server)
	servers.Need(t, err)
	return newBench(t, s, "advisory"), server
}

func TestStandbyIsRefused(t *testing.T) {
	t.Parallel()
	b, primary := private(t, targets.Postgres)
	b.must(b.Migrate())
	standby, err := servers.Launch(servers.Standby(primary))
	servers.Need(t, err)
	t.Cleanup(standby.Close)
	b.Store = b.Via(standby.Addr)
	db := b.pool(0)
	for _, b.Strategy = range []string{"rows", "advisory"} {
		_, err = b.locker(db).Acquire(b.ctx, "job")
		b.says(err, sqllock.ErrUnavailable, "primary")
	}
	b.says(sqllock.LockTx(b.ctx, db, b.begin(db, sql.LevelDefault), "job", sqllock.WithAdvisory()), sqllock.ErrUnavailable, "primary")
}

func TestMariaDBServerSettings(t *testing.T) {
	t.Parallel()
	b, _ := private(t, targets.MariaDB, "--innodb-rollback-on-timeout", "--innodb-lock-wait-timeout=1", "--idle-transaction-timeout=3600")
	b.must(b.Migrate())

	// The server's own limit for idle transactions does not replace the lease.
	b.Strategy = "rows"
	a, p := b.proxied()
	b.take(a, "job", sqllock.WithLease(time.Second))
	p.BlackHole(true)
	b.acquire(b.client(), "job")

	// Neither call may go on as if the transaction were still open.
	db := b.pool(0)
	b.says(sqllock.TryLockTx(b.ctx, db, b.begin(db, sql.LevelDefault), "job"), errors.ErrUnsupported, "innodb_rollback_on_timeout")
	b.is(sqllock.LockTx(b.ctx, db, b.begin(db, sql.LevelDefault), "job"), sqllock.ErrUnavailable)

	b.exec(db, "SET GLOBAL read_only = ON")
	// The server itself would let this user, an administrator, lock a row.
	for _, b.Strategy = range []string{"rows", "advisory"} {
		_, err := b.locker(db).Acquire(b.ctx, "on a replica")
		b.says(err, sqllock.ErrUnavailable, "primary")
	}
}

func TestGaleraIsRefused(t *testing.T) {
	t.Parallel()
	provider, err := servers.Find("galera/libgalera_smm.so", "/usr/lib", "/usr/lib64")
	servers.Need(t, err)
	port, err := servers.FreePort()
	servers.Need(t, err)
	b, _ := private(t, targets.MariaDB, "--wsrep-on=ON", "--wsrep-provider="+provider, "--wsrep-cluster-address=gcomm://", "--binlog-format=ROW",
		"--wsrep-node-address=127.0.0.1", "--wsrep-provider-options=gmcast.listen_addr=tcp://127.0.0.1:"+port+";gcache.size=1M")
	db := b.pool(0)
	for _, b.Strategy = range []string{"rows", "advisory"} {
		_, err := b.locker(db).Acquire(b.ctx, "job")
		b.says(err, errors.ErrUnsupported, "wsrep_on")
	}
	b.says(sqllock.LockTx(b.ctx, db, b.begin(db, sql.LevelDefault), "job"), errors.ErrUnsupported, "wsrep_on")
}
