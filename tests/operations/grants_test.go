package operations_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/locks/locks/migrations"
	"github.com/locks/locks/reaper"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/manual"
	"github.com/locks/locks/tests/internal/targets"
)

// useEverything is all that an application can do, on names of its own.
func useEverything(ctx context.Context, db *sql.DB, name string) error {
	table, rows := sqllock.New(sqllock.Table(db), unlogged), sqllock.New(sqllock.Rows(db), unlogged)
	defer func() { _ = errors.Join(table.Close(ctx), rows.Close(ctx)) }()
	nothing := func(context.Context, *sqllock.Lock) error { return nil }
	guarded := func(ctx context.Context, lock *sqllock.Lock) error {
		return lock.InTx(ctx, db, nil, func(ctx context.Context, tx *sql.Tx) error { return sqllock.LockTx(ctx, db, tx, name+"tx") })
	}
	for _, step := range []func() error{
		func() error { return migrations.Up(ctx, db) },
		func() error { return rows.Do(ctx, name, nothing) },
		func() error { _, err := table.Once(ctx, name, time.Now(), guarded); return err },
		func() error { _, err := table.List(ctx, ""); return err },
		func() error {
			// The driver itself beats at once, where a Locker would wait for a third of a lease.
			d := sqllock.Table(db)
			g, err := d.Acquire(ctx, driver.Request{Name: name + "beat", ID: hex.EncodeToString([]byte(name[:16])), Owner: "o", Lease: time.Minute})
			if err != nil {
				return err
			}
			return errors.Join(d.Renew(ctx, []driver.Grant{g})[0], d.Release(ctx, g))
		},
		func() error {
			lock, err := table.Acquire(ctx, name, sqllock.WithLimit(2))
			if err != nil {
				return err
			}
			handle, err := lock.Detach(ctx, time.Minute)
			if err == nil {
				_, err = table.Resume(ctx, handle)
			}
			return cmp.Or(err, table.Revoke(ctx, name), table.ForceRelease(ctx, name))
		},
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

var unlogged = sqllock.WithLogger(slog.New(slog.DiscardHandler))

// leaveWork gives the reaper a row of each kind to clean up, and a guard that has
// outlived its lock, until the function that it returns is called.
func leaveWork(ctx context.Context, t *testing.T, admin *sql.DB, name string) (end func()) {
	const then = "'2020-01-01 00:00:00'"
	l := targets.LockerOn(t, sqllock.Table(admin), sqllock.WithoutRenewal(), kit.LongLease)
	kit.Free(ctx, t, l, name+"crashed")
	stuck := kit.Free(ctx, t, l, name+"stuck")
	tx := check.Begin(t, admin, sql.LevelReadCommitted)
	check.OK(t, stuck.Guard(ctx, tx))
	for _, kind := range []string{"crashed", "stuck"} {
		check.Exec(t, admin, "UPDATE sqllock_locks SET expires_at = "+then+" WHERE name = '"+name+kind+"'")
	}
	check.Exec(t, admin, "INSERT INTO sqllock_rows (name, used_at) VALUES ('"+name+"', "+then+")")
	check.Exec(t, admin, fmt.Sprintf("INSERT INTO sqllock_heartbeats VALUES (%d, %s, %[2]s)", stuck.Token(), then))
	return func() { _ = tx.Rollback() }
}

// The grants in the manual are enough, and none of them can be left out.
func TestLeastGrants(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, _ context.Context, s targets.Store) {
		admin, suffix := s.DB(t), "_"+strings.ToLower(rand.Text()[:8])
		work := func(user string) error {
			client, err := s.As(user+suffix, "secret").Connect()
			check.OK(t, err)
			defer func() { _ = client.Close() }()
			ctx, name := check.Context(t), rand.Text()
			if user == "app" {
				return useEverything(ctx, client.DB, name)
			}
			defer leaveWork(ctx, t, admin, name)()
			other, err := client.DB.Conn(ctx) // a session that the reaper can see, and must tell from the guard's
			check.OK(t, err)
			defer func() { _ = other.Close() }()
			_, err = reaper.New(client.DB, quiet).Sweep(ctx)
			return err
		}
		for _, user := range []string{"app" + suffix, "reaper" + suffix} {
			if s.IsPostgres() {
				check.Exec(t, admin, "CREATE USER "+user+" PASSWORD 'secret'")
				defer func() { check.Exec(t, admin, "DROP OWNED BY "+user+"; DROP USER "+user) }()
			} else {
				check.Exec(t, admin, "CREATE USER "+user+" IDENTIFIED BY 'secret'")
				defer func() { check.Exec(t, admin, "DROP USER "+user) }()
			}
		}

		type grant struct{ privilege, object, user string }
		var grants []grant
		give := func(g grant) {
			check.Exec(t, admin, fmt.Sprintf("GRANT %s ON %s TO %s", g.privilege, g.object, g.user+suffix))
		}
		applies := true
		for _, line := range manual.Section(t, "docs/reaper.md", "Least grants") {
			if strings.HasPrefix(line, "-- ") {
				applies = strings.Contains(strings.ToLower(line), s.Name)
			}
			if m := regexp.MustCompile(`^GRANT (.+) ON (\S+) TO (\w+);$`).FindStringSubmatch(line); m != nil && applies {
				for privilege := range strings.SplitSeq(m[1], ", ") {
					grants = append(grants, grant{privilege, m[2], m[3]})
					give(grants[len(grants)-1])
				}
			}
		}
		check.OK(t, work("app"))
		check.OK(t, work("reaper"))
		kit.Slow(t)
		for _, g := range grants {
			check.Exec(t, admin, fmt.Sprintf("REVOKE %s ON %s FROM %s", g.privilege, g.object, g.user+suffix))
			if err := work(g.user); err == nil || !strings.Contains(err.Error(), "; grant ") {
				t.Errorf("without %v: got %v, want an error that asks for a grant", g, err)
			}
			give(g)
		}
	})
}
