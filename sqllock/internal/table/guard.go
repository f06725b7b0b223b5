package table

import (
	"context"
	"fmt"

	"github.com/locks/locks/dialect"
	"github.com/locks/locks/internal/lockstate"
	"github.com/locks/locks/sqllock/driver"
)

// Guard implements driver.Guarder.
func (t *Table) Guard(ctx context.Context, grants []driver.Grant, tx driver.Tx) error {
	for _, g := range grants {
		if err := t.guard(ctx, g, tx); err != nil {
			return err
		}
	}
	return nil
}

func (t *Table) guard(ctx context.Context, g driver.Grant, tx driver.Tx) error {
	d := t.dialect.Load()
	if d == nil {
		return lockstate.ErrGone // this table has granted nothing
	}
	for _, fence := range lockstate.Fences(g) {
		stands, err := (*d).Guard(ctx, tx, g.Name, fence)
		switch {
		case err != nil && ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			return dialect.Explain(err)
		case !stands:
			return fmt.Errorf("%w, or the transaction is older than the lock, or on another database", driver.ErrLost)
		}
	}
	return nil
}
