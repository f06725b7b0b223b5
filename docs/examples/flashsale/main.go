// Command flashsale lets 200 buyers race for 50 items, and never oversells.
//
//	go run ./docs/examples/flashsale
//
// It uses a temporary SQLite file. Only the line that opens it would change for
// another database.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"
	_ "modernc.org/sqlite"

	"github.com/locks/locks/migrations"
	"github.com/locks/locks/sqllock"
)

var errSoldOut = errors.New("sold out")

// buy reads the stock and writes it back less one. Without the lock, two buyers
// would read the same number. Without the guard in InTx, so could a buyer whose
// process was paused past its lease.
func buy(ctx context.Context, db *sql.DB, buyer int) error {
	return sqllock.Do(ctx, db, "stock:sneakers", func(ctx context.Context, lock *sqllock.Lock) error {
		var left int
		if err := db.QueryRowContext(ctx, "SELECT items FROM stock").Scan(&left); err != nil {
			return err
		}
		if left == 0 {
			return errSoldOut
		}
		return lock.InTx(ctx, db, nil, func(ctx context.Context, tx *sql.Tx) error {
			if _, err := tx.ExecContext(ctx, "UPDATE stock SET items = $1", left-1); err != nil {
				return err
			}
			_, err := tx.ExecContext(ctx, "INSERT INTO orders VALUES ($1)", buyer)
			return err
		})
	})
}

func sale(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "flashsale")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	db, err := sql.Open("sqlite", filepath.Join(dir, "shop.db")+"?_pragma=busy_timeout(10000)&_txlock=immediate")
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	if err := migrations.Up(ctx, db); err != nil {
		return err
	}
	if _, err := db.ExecContext(ctx, "CREATE TABLE stock AS SELECT 50 AS items; CREATE TABLE orders (buyer int)"); err != nil {
		return err
	}

	var buyers errgroup.Group
	for buyer := range 200 {
		buyers.Go(func() error {
			if err := buy(ctx, db, buyer); !errors.Is(err, errSoldOut) {
				return err
			}
			return nil
		})
	}
	if err := buyers.Wait(); err != nil {
		return err
	}
	var orders, left int
	if err := db.QueryRowContext(ctx, "SELECT (SELECT count(*) FROM orders), items FROM stock").Scan(&orders, &left); err != nil {
		return err
	}
	fmt.Printf("%d orders, %d items left\n", orders, left)
	return nil
}

func main() {
	if err := sale(context.Background()); err != nil {
		log.Fatal(err)
	}
}
