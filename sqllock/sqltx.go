package sqllock

import (
	"cmp"
	"context"
	"database/sql"
	"reflect"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

// Querier runs statements as database/sql does. A *sqlx.Tx is one, and so is
// the Statement.ConnPool of a GORM transaction, with or without PrepareStmt.
type Querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// AsTx adapts an open transaction for [Lock.GuardWith], [Set.GuardWith] and
// [LockTxWith]. They return [ErrInvalidArgument] if tx has no Commit method,
// since a guard on a pool would end with its own statement.
//
// If tx wraps another in a field named Tx, as GORM's and sqlx's do, the statements
// go straight to that one. A cache of prepared statements can serve none of them.
//
//	err := lock.GuardWith(ctx, sqllock.AsTx(tx.Statement.ConnPool))
func AsTx(tx Querier) driver.Tx {
	tx = unwrapTx(tx)
	if _, ok := tx.(interface{ Commit() error }); !ok {
		return notTx{invalid("%T is not a transaction; begin one, and pass that", tx)}
	}
	return sqlTx{tx}
}

// unwrapTx returns the innermost transaction of tx, or nil for a nil pointer.
func unwrapTx(tx Querier) Querier {
	v := reflect.Indirect(reflect.ValueOf(tx))
	if !v.IsValid() {
		return nil
	}
	if v.Kind() == reflect.Struct {
		if field, ok := v.Type().FieldByName("Tx"); ok && len(field.Index) == 1 {
			if inner, ok := v.FieldByIndex(field.Index).Interface().(Querier); ok {
				return unwrapTx(inner)
			}
		}
	}
	return tx
}

// sqlTx is a transaction of database/sql as a driver.Tx.
type sqlTx struct{ tx Querier }

func (t sqlTx) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	result, err := t.tx.ExecContext(ctx, query, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (t sqlTx) QueryRow(ctx context.Context, query string, args ...any) driver.Row {
	return t.tx.QueryRowContext(ctx, query, args...)
}

// sqlWork returns the Work of fn on db, or nil if either is. If opts is nil, the
// Locker's apply.
func sqlWork(db *sql.DB, opts *sql.TxOptions, fn func(context.Context, *sql.Tx) error) driver.Work {
	if db == nil || fn == nil {
		return nil
	}
	return func(ctx context.Context, given sql.TxOptions) (driver.WorkTx, error) {
		tx, err := db.BeginTx(ctx, cmp.Or(opts, &given))
		if err != nil {
			return nil, err
		}
		return sqlWorkTx{sqlTx{tx}, tx, fn}, nil
	}
}

type sqlWorkTx struct {
	sqlTx
	own *sql.Tx
	fn  func(context.Context, *sql.Tx) error
}

func (t sqlWorkTx) Run(ctx context.Context) error      { return t.fn(ctx, t.own) }
func (t sqlWorkTx) Commit(ctx context.Context) error   { return endTx(ctx, t.own.Commit) }
func (t sqlWorkTx) Rollback(ctx context.Context) error { return endTx(ctx, t.own.Rollback) }

// endTx waits for a commit or rollback until a second after ctx has ended. Most SQL
// drivers give those no context, and wait for a silent server until TCP gives up.
func endTx(ctx context.Context, end func() error) error {
	done := make(chan error, 1)
	go func() { done <- end() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(time.Second):
		return ended(ctx)
	}
}

// notTx refuses every statement.
type notTx struct{ err error }

func (n notTx) Exec(context.Context, string, ...any) (int64, error) { return 0, n.err }

func (n notTx) QueryRow(context.Context, string, ...any) driver.Row { return n }

func (n notTx) Scan(...any) error { return n.err }
