package operations_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"testing"

	"github.com/golang-migrate/migrate/v4"
	_ "github.com/golang-migrate/migrate/v4/database/mysql"
	_ "github.com/golang-migrate/migrate/v4/database/postgres"
	_ "github.com/golang-migrate/migrate/v4/database/sqlite"
	_ "github.com/golang-migrate/migrate/v4/source/file"

	"github.com/locks/locks/migrations"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/child"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/manual"
	"github.com/locks/locks/tests/internal/targets"
)

// dialectOf returns the name of a store's migrations, and how many there are.
func dialectOf(t *testing.T, s targets.Store) (name string, latest int) {
	name, files := "mysql", migrations.MySQL()
	if s.IsPostgres() {
		name, files = "postgres", migrations.Postgres()
	} else if s.Target == targets.SQLite {
		name, files = "sqlite", migrations.SQLite()
	}
	ups, err := fs.Glob(files, "*.up.sql")
	check.OK(t, err)
	return name, len(ups)
}

func isCurrent(ctx context.Context, t *testing.T, s targets.Store) {
	t.Helper()
	db := s.DB(t)
	db.SetMaxIdleConns(0)
	version, dirty, err := migrations.Version(ctx, db)
	check.OK(t, err)
	_, latest := dialectOf(t, s)
	check.Equal(t, "version", version, latest)
	check.Equal(t, "dirty", dirty, false)
	check.OK(t, kit.Acquire(ctx, t, targets.LockerOn(t, sqllock.Table(db)), "n", sqllock.WithLimit(2)).Release(ctx))
}

var migrator = child.Define("migrator", func(s targets.Store) error {
	fmt.Println("ready")
	child.Await()
	return s.Migrate()
})

func TestTenProcessesMigrateAtOnce(t *testing.T) {
	kit.EachEmpty(t, targets.SQL, func(t *testing.T, ctx context.Context, s targets.Store) {
		var all []*child.Process
		for range 10 {
			p := migrator.Start(t, s)
			p.Expect(t, "ready")
			all = append(all, p)
		}
		for _, p := range all {
			p.Proceed()
		}
		for _, p := range all {
			_, code := p.Rest(t)
			check.Equal(t, "exit code", code, 0)
		}
		isCurrent(ctx, t, s)
	})
}

// To the server, a client that is cut off after a statement is one that was
// killed there. The first points are all tried, and then fewer, since
// every file takes the same steps.
func TestUpFinishesWhatWasInterrupted(t *testing.T) {
	kit.EachEmpty(t, kit.Networked, func(t *testing.T, _ context.Context, s targets.Store) {
		proxied, network := s.Proxied(t)
		db, direct := proxied.DB(t), s.DB(t)
		for n := 1; ; n += 1 + n/12*6 {
			ctx := check.Context(t)
			check.OK(t, db.PingContext(ctx))
			lost := network.LoseReply(n, false)
			_ = migrations.Up(ctx, db) // it may get over the loss by itself
			network.LoseReply(0, false)
			check.OK(t, migrations.Up(ctx, direct))
			select {
			case <-lost:
			default:
				if n < 10 {
					t.Errorf("a migration had only %d replies", n-1)
				}
				isCurrent(ctx, t, s)
				return
			}
			isCurrent(ctx, t, s)
			check.OK(t, migrations.Down(ctx, direct))
			check.Exec(t, direct, "DROP TABLE sqllock_schema_migrations")
		}
	})
}

func TestOlderProgramLeavesANewerSchemaAlone(t *testing.T) {
	kit.Each(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		db := s.DB(t)
		check.Exec(t, db, "UPDATE sqllock_schema_migrations SET version = 99")
		check.Exec(t, db, "ALTER TABLE sqllock_locks ADD later int")
		check.OK(t, migrations.Up(ctx, db))
		check.Says(t, migrations.Down(ctx, db), "use the newer version")
		check.Equal(t, "version", check.Number(t, db, "SELECT version FROM sqllock_schema_migrations"), 99)
		kit.Acquire(ctx, t, s.Locker(t), "n")
	})
}

func TestUpAndDownLeaveThePoolWhole(t *testing.T) {
	kit.EachEmpty(t, targets.SQL, func(t *testing.T, ctx context.Context, s targets.Store) {
		db := s.DB(t)
		db.SetMaxOpenConns(1)
		for range 2 {
			check.OK(t, migrations.Up(ctx, db))
			isCurrent(ctx, t, s)
			check.OK(t, migrations.Down(ctx, db))
			_, err := sqllock.Acquire(ctx, db, "n")
			check.Is(t, err, sqllock.ErrNotMigrated)
		}
		check.OK(t, db.PingContext(ctx))
		check.Equal(t, "connections in use", db.Stats().InUse, 0)
		check.OK(t, s.Migrate()) // no lock is left on the pool's connection
	})
}

// This is the code of the stock migrate command, less its flags.
func TestFilesWorkWithStockMigrate(t *testing.T) {
	kit.EachEmpty(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		dialect, _ := dialectOf(t, s)
		own := s.With("x-migrations-table", "sqllock_schema_migrations")
		url := own.URL
		if dialect == "mysql" {
			url = "mysql://" + own.DSN()
		}
		stock, err := migrate.New("file://"+filepath.Join(manual.Root, "migrations", dialect), url)
		check.OK(t, err)
		defer func() { check.OK(t, errors.Join(stock.Close())) }()
		check.OK(t, stock.Up())
		isCurrent(ctx, t, s)
		check.OK(t, stock.Down())
		check.OK(t, s.Migrate())
		check.Is(t, stock.Up(), migrate.ErrNoChange)
	})
}
