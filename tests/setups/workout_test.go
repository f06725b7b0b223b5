package setups_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/hex"
	"errors"
	"testing"
	"time"

	"github.com/locks/locks/migrations"
	"github.com/locks/locks/reaper"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/sqllock/drivertest"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

// workout sends each kind of statement through db, and checks what it did
// against a client with no settings. It waits for no lease, so it is quick enough
// to run under every setting.
type workout struct {
	*testing.T
	ctx    context.Context
	db     *sql.DB
	plain  targets.Store
	schema string
	// advisory has the options of Advisory.
	advisory []sqllock.AdvisoryOption
}

func (w workout) options() []sqllock.Option {
	if w.schema == "" {
		return nil
	}
	return []sqllock.Option{sqllock.WithSchema(w.schema)}
}

func (w workout) locker(d driver.Driver) *sqllock.Locker {
	return targets.LockerOn(w, d, w.options()...)
}

func (w workout) migrate() {
	in := migrations.InSchema(w.schema)
	check.OK(w, in.Up(w.ctx, w.db))
	check.OK(w, in.Up(w.ctx, w.db))
	w.Cleanup(func() { check.OK(w, in.Down(context.Background(), w.db)) })
}

func (w workout) table() {
	ctx, a, b := w.ctx, w.locker(sqllock.Table(w.db)), w.locker(sqllock.Table(w.plain.DB(w)))
	inTx := func(context.Context, *sql.Tx) error { return nil }

	// Releasing and renewing together makes batches.
	names := []string{"n", "N", "n ", "jób😀", `\'`, "NULL", "{schema} $1 ? %s"}
	set, err := a.AcquireAll(ctx, names, sqllock.WithOwner("Zoë"))
	check.OK(w, err)
	infos, err := a.List(ctx, "")
	check.OK(w, err)
	check.Equal(w, "names listed", len(infos), len(names))
	for _, info := range infos {
		check.Equal(w, "the owner", info.Owner, "Zoë")
		kit.Busy(ctx, w, b, info.Name)
	}
	check.OK(w, set.Release(ctx))
	w.renew(names)

	theirs := kit.Free(ctx, w, b, "n")
	kit.Busy(ctx, w, a, "n")
	next := kit.Pending(ctx, w, a, "n")
	kit.Queued(ctx, w, a, "n", 1)
	check.OK(w, theirs.Release(ctx))
	lock := kit.Granted(w, next)
	if lock.Token() <= theirs.Token() {
		w.Errorf("the token went from %d to %d", theirs.Token(), lock.Token())
	}
	check.OK(w, lock.InTx(ctx, w.db, nil, inTx))
	check.OK(w, a.Revoke(ctx, "n"))
	check.OK(w, a.ForceRelease(ctx, "n"))
	check.OK(w, kit.Free(ctx, w, b, "n").Release(ctx))
	check.Is(w, lock.InTx(ctx, w.db, nil, inTx), sqllock.ErrLost)

	for name, mode := range map[string]sqllock.Option{"readers": sqllock.Shared(), "permits": sqllock.WithLimit(2)} {
		first, second := kit.Free(ctx, w, a, name, mode), kit.Free(ctx, w, a, name, mode)
		kit.Busy(ctx, w, b, name)
		if name == "permits" {
			kit.Busy(ctx, w, a, name, mode)
		}
		check.OK(w, second.InTx(ctx, w.db, nil, inTx))
		check.OK(w, errors.Join(first.Release(ctx), second.Release(ctx)))
		check.OK(w, kit.Free(ctx, w, b, name).Release(ctx))
	}

	w.handOver(a, b)

	check.OK(w, a.DoTx(ctx, w.db, "n", inTx))
	held := kit.Free(ctx, w, b, "n")
	other, err := a.AcquireAny(ctx, []string{"n", "N"})
	check.OK(w, err)
	check.OK(w, errors.Join(other.Release(ctx), held.Release(ctx)))

	tick := time.Now()
	for i, l := range []*sqllock.Locker{a, b, a} {
		ran, err := l.Once(ctx, "tick", tick, nothing)
		check.OK(w, err)
		check.Equal(w, "the tick ran", ran, i == 0)
	}
}

// handOver passes a lock of each mode to another client, and one to a waiter of the same.
func (w workout) handOver(a, b *sqllock.Locker) {
	for name, mode := range map[string]sqllock.Option{"sole": {}, "readers": sqllock.Shared(), "permits": sqllock.WithLimit(2)} {
		lock := kit.Free(w.ctx, w, b, name, mode)
		handle, err := lock.Detach(w.ctx, check.LongLease)
		check.OK(w, err)
		lock, err = a.Resume(w.ctx, handle, sqllock.WithoutRenewal())
		check.OK(w, err)
		check.OK(w, lock.Extend(w.ctx, check.LongLease))
		next := kit.Pending(w.ctx, w, a, name)
		kit.Queued(w.ctx, w, a, name, 1)
		check.OK(w, lock.Release(w.ctx))
		check.OK(w, kit.Granted(w, next).Release(w.ctx))
		kit.Free(w.ctx, w, b, name, mode)
		check.OK(w, a.Revoke(w.ctx, name))
		check.OK(w, a.ForceRelease(w.ctx, name))
	}
}

const tableFeatures = drivertest.Shared | drivertest.Permits | drivertest.Once | drivertest.List | drivertest.Revoke | drivertest.Guard |
	drivertest.Queue | drivertest.Expiry | drivertest.Extend | drivertest.MinHold | drivertest.Detach |
	drivertest.IfToken | drivertest.Reasons | drivertest.Wanted | drivertest.DoTx

// conform runs the short conformance suite.
func (w workout) conform(s targets.Store) {
	drivertest.Run(w.T, drivertest.Backend{
		Open:     func(t *testing.T) driver.Driver { return sqllock.Table(s.DB(t)) },
		OpenDB:   func(t *testing.T) *sql.DB { return s.DB(t) },
		Short:    true,
		Features: tableFeatures,
	})
}

// renew asks the driver itself, since a Locker would wait for a third of a lease.
func (w workout) renew(names []string) {
	d := sqllock.Table(w.db)
	if w.schema != "" {
		d = d.(driver.Scoper).InSchema(w.schema)
	}
	var grants []driver.Grant
	for i, name := range names {
		id := hex.EncodeToString([]byte(rand.Text()[:16]))
		g, err := d.Acquire(w.ctx, driver.Request{Name: name, ID: id, Owner: "o", Lease: check.LongLease, Shared: i%2 == 1})
		check.OK(w, err)
		grants = append(grants, g)
	}
	check.OK(w, errors.Join(d.Renew(w.ctx, grants)...))
	for _, g := range grants {
		check.OK(w, d.Release(w.ctx, g))
	}
}

// sessions takes row and advisory locks.
func (w workout) sessions() {
	for name, strategy := range map[string]func(*sql.DB) driver.Driver{
		"row":      func(db *sql.DB) driver.Driver { return sqllock.Rows(db) },
		"advisory": func(db *sql.DB) driver.Driver { return sqllock.Advisory(db, w.advisory...) },
	} {
		a, b := w.locker(strategy(w.db)), w.locker(strategy(w.plain.DB(w)))
		lock, err := a.TryAcquire(w.ctx, name)
		check.OK(w, err)
		kit.Busy(w.ctx, w, b, name)
		check.OK(w, lock.Release(w.ctx))
		check.OK(w, kit.Free(w.ctx, w, b, name).Release(w.ctx))
	}
	tx := check.Begin(w, w.db, sql.LevelDefault)
	check.OK(w, sqllock.LockTx(w.ctx, w.db, tx, "tx", w.options()...))
	other := w.plain.DB(w)
	second := check.Begin(w, other, sql.LevelDefault)
	check.Is(w, sqllock.TryLockTx(w.ctx, other, second, "tx", w.options()...), sqllock.ErrLocked)
	check.OK(w, second.Rollback())
	check.OK(w, tx.Commit())
}

// reap ages every row, and expects all but the tick to go.
func (w workout) reap() {
	admin, prefix := w.plain.DB(w), "sqllock_"
	if w.schema != "" {
		prefix = quoted(w.plain, w.schema) + "." + prefix
	}
	kit.Free(w.ctx, w, w.locker(sqllock.Table(w.db)), "crashed", sqllock.WithoutRenewal())
	const long = " = '2020-01-01 00:00:00'"
	aged := map[string]string{"locks": "expires_at", "heartbeats": "expires_at", "rows": "used_at", "endings": "ended_at"}
	for range 2 { // an ending is reported before it goes
		for table, column := range aged {
			check.Exec(w, admin, "UPDATE "+prefix+table+" SET "+column+long)
		}
		_, err := reaper.New(w.db, quiet, reaper.WithSchema(w.schema)).Sweep(w.ctx)
		check.OK(w, err)
	}
	for table, column := range aged {
		check.Equal(w, "rows left of "+table, check.Number(w, admin, "SELECT count(*) FROM "+prefix+table+" WHERE "+column+long), 0)
	}
	check.Equal(w, "ticks", check.Number(w, admin, "SELECT count(*) FROM "+prefix+"ticks"), 1)
}
