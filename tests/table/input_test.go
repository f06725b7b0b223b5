package table_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"testing"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

func TestMissingTableNamesTheWayOut(t *testing.T) {
	t.Parallel()
	for _, target := range targets.SQL {
		t.Run(target.Name, func(t *testing.T) {
			t.Parallel()
			s, ctx := target.Empty(t), check.Context(t)
			db := s.DB(t)
			_, err := sqllock.Acquire(ctx, db, "order:42")
			check.Is(t, err, sqllock.ErrNotMigrated)
			check.Says(t, err, `acquire "order:42"`)
			check.Eventually(t, "every connection to come back", func() bool { return db.Stats().InUse == 0 })

			check.OK(t, s.Migrate())
			lock, err := sqllock.TryAcquire(ctx, db, "order:42")
			check.OK(t, err)
			check.OK(t, lock.Release(ctx))
		})
	}
}

func TestNilAndClosedPools(t *testing.T) {
	kit.Each(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		_, err := sqllock.Acquire(ctx, nil, "n")
		check.Is(t, err, sqllock.ErrInvalidArgument)
		check.Says(t, err, "*sql.DB is nil")
		db := s.DB(t)
		check.OK(t, db.Close())
		_, err = sqllock.Acquire(ctx, db, "n")
		check.Says(t, err, "database is closed")
	})
}

// stranger is a SQL driver that knows none of our statements.
type stranger struct{}

var errStrange = errors.New("no such function")

func (s stranger) Connect(context.Context) (driver.Conn, error) { return s, nil }
func (stranger) Driver() driver.Driver                          { return nil }
func (stranger) Prepare(string) (driver.Stmt, error)            { return nil, errStrange }
func (stranger) Begin() (driver.Tx, error)                      { return nil, errStrange }
func (stranger) Close() error                                   { return nil }

func TestUnknownDriverIsRefused(t *testing.T) {
	db := sql.OpenDB(stranger{})
	defer func() { _ = db.Close() }()
	_, err := sqllock.Acquire(check.Context(t), db, "n")
	check.Is(t, err, errors.ErrUnsupported)
	check.Says(t, err, "use Postgres, MySQL, MariaDB or SQLite")
}

func TestReadOnlySessionIsNotBusy(t *testing.T) {
	kit.Each(t, []targets.Target{targets.Postgres}, func(t *testing.T, ctx context.Context, s targets.Store) {
		_, err := s.With("default_transaction_read_only", "on").Locker(t).Acquire(ctx, "n")
		check.Is(t, err, sqllock.ErrUnavailable)
		check.Says(t, err, "connect to the primary")
	})
}
