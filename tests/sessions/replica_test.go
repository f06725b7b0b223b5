package sessions

import (
	"database/sql"
	"net/url"
	"slices"
	"testing"

	"github.com/locks/locks/internal/doctor"
	"github.com/locks/locks/migrations"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/commands"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

// A server that is made a replica stays writable, unless someone sets read_only.
func TestWritableReplicaIsRefusedUntilItIsPromoted(t *testing.T) {
	t.Parallel()
	kit.Slow(t)
	for _, target := range kit.InnoDB {
		t.Run(target.Name, func(t *testing.T) {
			t.Parallel()
			source := servers.Private(t, target.Kind, "--server-id=1", "--log-bin=binlog")
			b, _ := private(t, target, "--server-id=2", "--log-bin=other")
			b.must(b.Migrate())
			b.must(b.Exec("CREATE USER least@'127.0.0.1'", "GRANT SELECT, INSERT, UPDATE, DELETE, EXECUTE ON "+b.home()+".* TO least@'127.0.0.1'"))
			least := b.Store
			u, err := url.Parse(b.URL)
			b.must(err)
			u.User = url.User("least")
			least.URL = u.String()

			// judge tries every strategy, and the doctor.
			judge := func(s targets.Store, db *sql.DB, want error) {
				t.Helper()
				for _, d := range []driver.Driver{sqllock.Table(db), sqllock.Rows(db), sqllock.Advisory(db)} {
					lock, err := b.lockerOn(d).TryAcquire(b.ctx, "job")
					if b.is(err, want); err == nil {
						b.must(lock.Release(b.ctx))
					} else {
						check.Says(t, err, "replica")
					}
				}
				tx := b.begin(db, sql.LevelDefault)
				b.is(sqllock.TryLockTx(b.ctx, db, tx, "job"), want)
				b.must(tx.Rollback())
				fails := slices.ContainsFunc(commands.Doctor(t, s.URL), func(f doctor.Finding) bool { return f.Level == doctor.Fail })
				check.Equal(t, "the doctor fails", fails, want != nil)
			}
			early := least.DB(t)
			early.SetMaxIdleConns(0) // as if a failover had ended its connections
			// This works where no lock would, and must vouch for no connection.
			inspect := func() {
				_, _, err := migrations.InSchema("nowhere").Version(b.ctx, early)
				b.must(err)
			}
			inspect()
			judge(least, early, nil)

			follow := "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_USER = 'root', MASTER_PORT = "
			if target == targets.MySQL {
				follow = "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_USER = 'root', SOURCE_PORT = "
			}
			b.must(b.Exec(follow+source.Port, "START REPLICA"))
			b.must(targets.Store{Target: target, URL: source.URL}.Exec("CREATE DATABASE copied"))
			admin := b.pool(0)
			check.Eventually(t, "the replica to follow", func() bool {
				return b.text(admin, "SELECT count(*) FROM information_schema.schemata WHERE schema_name = 'copied'") == "1"
			})
			late := least.DB(t)
			judge(b.Store, admin, sqllock.ErrUnavailable)
			judge(least, late, sqllock.ErrUnavailable)
			judge(least, early, sqllock.ErrUnavailable)
			early.SetMaxIdleConns(1)
			inspect()
			judge(least, early, sqllock.ErrUnavailable)
			b.says(migrations.Up(b.ctx, admin), sqllock.ErrUnavailable, "replica")

			b.must(b.Exec("STOP REPLICA"))
			judge(b.Store, admin, nil)
			judge(least, late, nil)
			judge(least, early, nil)
		})
	}
}
