// Command flashsale lets 200 buyers race for 50 items, and never oversells.
//
//	go run ./docs/examples/flashsale
//
// That uses a temporary SQLite file. On a server, stock the shop once, and then
// start any number of sellers:
//
//	flashsale -driver pgx -dsn postgres://localhost/shop -stock 500
//	flashsale -driver pgx -dsn postgres://localhost/shop
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	"golang.org/x/sync/errgroup"
	_ "modernc.org/sqlite"

	"github.com/locks/locks/migrations"
	"github.com/locks/locks/sqllock"
)

var (
	driver = flag.String("driver", "pgx", "pgx, mysql or sqlite")
	dsn    = flag.String("dsn", "", "the shop's database; without one, a whole sale runs on a temporary file")
	stock  = flag.Int("stock", 0, "create the shop with this many items, and exit")
	lease  = flag.Duration("lease", 10*time.Second, "how long a seller that has died holds up the sale")
)

var errSoldOut = errors.New("sold out")

// buy reads the stock and writes it back less one. Without the lock, two buyers
// would read the same number. Without the guard, so could a buyer whose process
// was paused past its lease.
func buy(ctx context.Context, db *sql.DB, buyer int) error {
	lock, err := sqllock.Acquire(ctx, db, "stock:sneakers", sqllock.WithLease(*lease))
	if err != nil {
		return err
	}
	defer func() { _ = lock.Release(ctx) }() // failing that, the lease runs out

	var left int
	if err := db.QueryRowContext(ctx, "SELECT items FROM stock").Scan(&left); err != nil {
		return err
	}
	if left == 0 {
		return errSoldOut
	}
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := lock.Guard(ctx, tx); err != nil {
		return err
	}
	// The numbers are in the text because the servers spell placeholders differently.
	if _, err := tx.ExecContext(ctx, fmt.Sprintf("UPDATE stock SET items = %d", left-1)); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, fmt.Sprintf("INSERT INTO orders VALUES (%d, %d, %d)", left, buyer, lock.Token())); err != nil {
		return err
	}
	return tx.Commit()
}

// sell serves one buyer until nothing is left. A lock that was lost has sold nothing.
func sell(ctx context.Context, db *sql.DB, buyer int) error {
	for {
		switch err := buy(ctx, db, buyer); {
		case errors.Is(err, errSoldOut):
			return nil
		case errors.Is(err, sqllock.ErrUnavailable): // as when every seller logs in at once
			log.Print(err)
			time.Sleep(time.Second)
		case err != nil && !errors.Is(err, sqllock.ErrLost):
			return err
		}
	}
}

func openShop(ctx context.Context, db *sql.DB, items int) error {
	if err := migrations.Up(ctx, db); err != nil {
		return err
	}
	if _, err := db.ExecContext(ctx, "CREATE TABLE orders (item int, buyer int, token bigint)"); err != nil {
		return err
	}
	_, err := db.ExecContext(ctx, fmt.Sprintf("CREATE TABLE stock AS SELECT %d AS items", items))
	return err
}

func run(ctx context.Context) error {
	buyers := 1
	if *dsn == "" {
		dir, err := os.MkdirTemp("", "flashsale")
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(dir) }()
		*driver, *dsn = "sqlite", filepath.Join(dir, "shop.db")+"?_pragma=busy_timeout(10000)&_txlock=immediate"
		*stock, buyers = 50, 200
	} else if *stock > 0 {
		buyers = 0
	}
	db, err := sql.Open(*driver, *dsn)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	if *stock > 0 {
		if err := openShop(ctx, db, *stock); err != nil {
			return err
		}
	}

	var sale errgroup.Group
	for i := range buyers {
		sale.Go(func() error { return sell(ctx, db, os.Getpid()+i) })
	}
	if err := sale.Wait(); err != nil {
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
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
