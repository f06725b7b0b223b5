package adoption_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/manual"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

var columns = map[string][]targets.Target{
	"Table":     {targets.Postgres, targets.MariaDB},
	"Rows":      {targets.Postgres.Using("row"), targets.MariaDB.Using("row")},
	"Advisory":  {targets.Postgres.Using("advisory"), targets.MariaDB.Using("advisory")},
	"Redis":     {{Name: "redis", Kind: servers.Redis}},
	"ZooKeeper": {{Name: "zookeeper", Kind: servers.ZooKeeper}},
}

// probe finds out about one capability, with a name of its own.
type probe struct {
	*testing.T
	ctx   context.Context
	store targets.Store
	l     *sqllock.Locker
	name  string
}

func nothing(context.Context, *sqllock.Lock) error { return nil }

// unless reports whether err is nil, and fails on any other than the given one.
func (p probe) unless(refusal, err error) bool {
	if !errors.Is(err, refusal) {
		check.OK(p, err)
	}
	return err == nil
}

func (p probe) has(err error) bool { return p.unless(errors.ErrUnsupported, err) }

var probes = map[string]func(probe) bool{
	"`Do`, `Lead`, `AcquireAll`, `Reentrant`, `WithMaxHold`": func(p probe) bool {
		_, err := p.l.AcquireAll(p.ctx, []string{p.name + "a", p.name + "b"})
		return p.has(errors.Join(err, p.l.Lead(p.ctx, p.name, func(ctx context.Context, _ *sqllock.Lock) error {
			return p.l.Do(ctx, p.name, nothing, sqllock.Reentrant())
		}, sqllock.WithMaxHold(time.Hour))))
	},
	"`AcquireAny`": func(p probe) bool {
		_, err := p.l.AcquireAny(p.ctx, []string{p.name + "a", p.name + "b"})
		return p.has(err)
	},
	"`Extend`": func(p probe) bool {
		return p.has(kit.Free(p.ctx, p, p.l, p.name, sqllock.WithoutRenewal()).Extend(p.ctx, time.Minute))
	},
	"`WithMinHold`": func(p probe) bool { return p.has(p.l.Do(p.ctx, p.name, nothing, sqllock.WithMinHold(time.Second))) },
	"`Detach`, `Resume`": func(p probe) bool {
		handle, err := kit.Free(p.ctx, p, p.l, p.name).Detach(p.ctx, time.Minute)
		if err == nil {
			_, err = p.l.Resume(p.ctx, handle)
		}
		return p.has(err)
	},
	"`Holders`, `Watch`": func(p probe) bool {
		_, err := p.l.Holders(p.ctx, p.name)
		for _, first := range p.l.Watch(p.ctx, p.name) {
			check.Equal(p, "Watch", p.has(first), p.has(err))
			break
		}
		return p.has(err)
	},
	"`WithSchema`": func(p probe) bool {
		schema := "public"
		if p.store.IsSQL() && !p.store.IsPostgres() {
			check.OK(p, p.store.DB(p).QueryRow("SELECT DATABASE()").Scan(&schema))
		}
		return p.has(p.store.Locker(p, sqllock.WithSchema(schema)).Do(p.ctx, p.name, nothing))
	},
	"`LockedError` names the holder": func(p probe) bool {
		kit.Free(p.ctx, p, p.l, p.name, sqllock.WithOwner("ann"))
		_, err := p.store.Locker(p).TryAcquire(p.ctx, p.name)
		var locked *sqllock.LockedError
		if !errors.As(err, &locked) {
			p.Fatalf("%v has no LockedError", err)
		}
		return locked.Owner == "ann"
	},
	"`Guard`, `InTx`": func(p probe) bool {
		return p.has(p.l.Do(p.ctx, p.name, func(ctx context.Context, lock *sqllock.Lock) error {
			if !p.store.IsSQL() {
				p.store = targets.SQLite.Fresh(p)
			}
			return lock.Guard(ctx, check.Begin(p, p.store.DB(p), sql.LevelDefault))
		}))
	},
	"`DoTx`, `OnceTx`": func(p probe) bool {
		if !p.store.IsSQL() {
			p.store = targets.SQLite.Fresh(p)
		}
		db, work := p.store.DB(p), func(context.Context, *sql.Tx) error { return nil }
		_, err := p.l.OnceTx(p.ctx, db, p.name, time.Now(), work)
		return p.has(errors.Join(err, p.l.DoTx(p.ctx, db, p.name, work)))
	},
	"`Wanted`": func(p probe) bool {
		lock := kit.Free(p.ctx, p, p.l, p.name)
		other := make(chan error)
		go func() { other <- p.l.Do(p.ctx, p.name, nothing) }()
		defer func() { check.OK(p, errors.Join(lock.Release(p.ctx), <-other)) }()
		return p.has(lock.Wanted(p.ctx))
	},
	"`Balance`": func(p probe) bool { return p.has(p.l.Balance(p.ctx, p.name, []string{p.name}, nothing)) },
	"`ErrDeadlock`": func(p probe) bool {
		names, errs := []string{p.name + "a", p.name + "b"}, make(chan error)
		for i, lock := range []*sqllock.Lock{kit.Free(p.ctx, p, p.l, names[1]), kit.Free(p.ctx, p, p.l, names[0])} {
			ctx, cancel := context.WithTimeout(lock.Context(), 6*time.Second)
			defer cancel()
			go func() { errs <- errors.Join(p.l.Do(ctx, names[i], nothing), lock.Release(p.ctx)) }()
		}
		return errors.Is(errors.Join(<-errs, <-errs), sqllock.ErrDeadlock)
	},
	"`Shared`":    func(p probe) bool { return p.has(p.l.Do(p.ctx, p.name, nothing, sqllock.Shared())) },
	"`WithLimit`": func(p probe) bool { return p.has(p.l.Do(p.ctx, p.name, nothing, sqllock.WithLimit(2))) },
	"`Once`": func(p probe) bool {
		_, err := p.l.Once(p.ctx, p.name, time.Now(), nothing)
		return p.has(err)
	},
	"`List`": func(p probe) bool {
		_, err := p.l.List(p.ctx, p.name)
		return p.has(err)
	},
	"`Revoke`, `ForceRelease`, `IfToken`": func(p probe) bool {
		token := sqllock.IfToken(kit.Free(p.ctx, p, p.l, p.name).Token())
		return p.has(errors.Join(p.l.Revoke(p.ctx, p.name, token), p.l.ForceRelease(p.ctx, p.name, token)))
	},
	// The waiter is cut off, so only a queue can keep a newcomer out.
	"First come, first served": func(p probe) bool {
		lock, err := p.l.Acquire(p.ctx, p.name)
		check.OK(p, err)
		proxied, network := p.store.Proxied(p)
		waiting := make(chan struct{})
		waiter := proxied.Locker(p, sqllock.WithObserver(func(_ context.Context, e sqllock.Event) {
			if e.Kind == sqllock.EventBusy {
				network.Refuse(true)
				network.Reset()
				close(waiting)
			}
		}))
		go func() { _ = waiter.Do(p.ctx, p.name, nothing) }()
		check.Receive(p, "the waiter", waiting)
		defer network.Refuse(false)
		check.OK(p, lock.Release(p.ctx))
		return !p.unless(sqllock.ErrLocked, p.l.Do(p.ctx, p.name, nothing, sqllock.WithMaxWait(0)))
	},
	"Freed as soon as the connection ends": func(p probe) bool {
		proxied, network := p.store.Proxied(p)
		_, err := proxied.Locker(p).Acquire(p.ctx, p.name)
		check.OK(p, err)
		network.Refuse(true)
		defer network.Refuse(false)
		network.Reset()
		return p.unless(sqllock.ErrLocked, p.l.Do(p.ctx, p.name, nothing, sqllock.WithMaxWait(2*time.Second)))
	},
	"Needs the migrations": func(p probe) bool {
		return !p.unless(sqllock.ErrNotMigrated, p.store.Empty(p).Locker(p).Do(p.ctx, p.name, nothing))
	},
}

func TestCapabilityTable(t *testing.T) {
	t.Parallel()
	table := manual.Table(t, "docs/backends.md", "What each can do")
	check.Equal(t, "rows", len(table)-1, len(probes))
	check.Equal(t, "columns", len(table[0])-1, len(columns))
	for i, column := range table[0][1:] {
		t.Run(column, func(t *testing.T) {
			kit.Each(t, columns[column], func(t *testing.T, ctx context.Context, s targets.Store) {
				for _, row := range table[1:] {
					got := probes[row[0]](probe{t, ctx, s, s.Locker(t), rand.Text()})
					check.Equal(t, row[0], got, strings.HasPrefix(row[i+1], "Yes"))
				}
			})
		})
	}
}
