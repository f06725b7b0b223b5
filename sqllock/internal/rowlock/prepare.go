package rowlock

import (
	"context"
	"database/sql"
	"errors"

	"golang.org/x/sync/singleflight"

	"github.com/locks/locks/dialect"
	"github.com/locks/locks/internal/sqlconn"
	"github.com/locks/locks/internal/store"
)

// preparing has the calls of Prepare on one pool share the work for a name.
type preparing struct{ singleflight.Group }

// Prepare commits the row that a transaction on db is about to lock, if the
// pool has a connection free. Failing that, the transaction creates the row
// itself. That is as safe, but if it then rolls back, its waiters can deadlock.
func Prepare(ctx context.Context, db *sql.DB, creator store.RowCreator, schema, name string) error {
	done := sqlconn.PerDB(db, func(*sql.DB) *preparing { return new(preparing) }).DoChan(schema+"\x00"+name, func() (any, error) {
		d, _ := creator.(store.Dialect)
		return nil, sqlconn.Apart(db, dialect.Explain).Beside(context.WithoutCancel(ctx), d, func(ctx context.Context, conn *sql.Conn) error {
			return creator.CreateRow(ctx, conn, name)
		})
	})
	select {
	case result := <-done:
		if errors.Is(result.Err, sqlconn.ErrNoSpare) {
			return nil
		}
		return result.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}
