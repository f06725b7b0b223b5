package pgxlock_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/locks/locks/migrations"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/pgxlock"
)

// openShop stands for the application's own pool.
func openShop(ctx context.Context) *pgxpool.Pool {
	pool, err := pgxpool.New(ctx, os.Getenv("SQLLOCK_EXAMPLE_URL"))
	check(err)
	db := pgxlock.OpenDB(pool)
	check(errors.Join(migrations.Up(ctx, db), db.Close()))
	_, err = pool.Exec(ctx, "CREATE TABLE IF NOT EXISTS payments (order_id integer)")
	check(err)
	return pool
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleInTx() {
	ctx := context.Background()
	pool := openShop(ctx)
	defer pool.Close()
	locker := pgxlock.New(pool)
	defer func() { check(locker.Close(ctx)) }()

	lock, err := locker.Acquire(ctx, "order:42")
	check(err)
	pay := func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "INSERT INTO payments VALUES (42)")
		return err
	}
	check(pgxlock.InTx(ctx, lock, pool, pgx.TxOptions{}, pay))
	check(lock.Release(ctx))
	fmt.Println("after the release:", errors.Is(pgxlock.InTx(ctx, lock, pool, pgx.TxOptions{}, pay), sqllock.ErrReleased))

	var payments int
	check(pool.QueryRow(ctx, "SELECT count(*) FROM payments WHERE order_id = 42").Scan(&payments))
	fmt.Println("payments:", payments)
	// Output:
	// after the release: true
	// payments: 1
}

func ExampleGuardSet() {
	ctx := context.Background()
	pool := openShop(ctx)
	defer pool.Close()
	locker := pgxlock.New(pool)
	defer func() { check(locker.Close(ctx)) }()

	set, err := locker.AcquireAll(ctx, []string{"order:1", "order:2"})
	check(err)
	fmt.Println(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "INSERT INTO payments VALUES (1), (2)"); err != nil {
			return err
		}
		return pgxlock.GuardSet(ctx, set, tx)
	}))
	check(set.Release(ctx))
	// Output: <nil>
}

func ExampleDoTx() {
	ctx := context.Background()
	pool := openShop(ctx)
	defer pool.Close()
	locker := pgxlock.New(pool)
	defer func() { check(locker.Close(ctx)) }()

	fmt.Println(pgxlock.DoTx(ctx, locker, pool, "order:43", func(ctx context.Context, tx pgx.Tx) error {
		var isolation string
		err := tx.QueryRow(ctx, "INSERT INTO payments VALUES (43) RETURNING current_setting('transaction_isolation')").Scan(&isolation)
		fmt.Println(isolation)
		return err
	}, sqllock.WithTxOptions(sql.TxOptions{Isolation: sql.LevelSerializable})))
	// Output:
	// serializable
	// <nil>
}

func ExampleOnceTx() {
	ctx := context.Background()
	pool := openShop(ctx)
	defer pool.Close()
	locker := pgxlock.New(pool)
	defer func() { check(locker.Close(ctx)) }()

	tick := time.Now()
	for range 2 {
		fmt.Println(pgxlock.OnceTx(ctx, locker, pool, "rent", tick, func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, "INSERT INTO payments VALUES (44)")
			return err
		}))
	}
	// Output:
	// true <nil>
	// false <nil>
}

func ExampleNew() {
	ctx := context.Background()
	pool := openShop(ctx)
	defer pool.Close()
	orders, billing := pgxlock.New(pool), pgxlock.New(pool)
	defer func() { check(errors.Join(orders.Close(ctx), billing.Close(ctx))) }()

	// Lockers of one pool know each other's locks.
	check(orders.Do(ctx, "order:45", func(ctx context.Context, _ *sqllock.Lock) error {
		_, err := billing.Acquire(ctx, "order:45")
		fmt.Println(errors.Is(err, sqllock.ErrAlreadyHeld))
		return nil
	}))
	// Output: true
}
