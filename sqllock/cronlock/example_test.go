package cronlock_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/robfig/cron/v3"
	_ "modernc.org/sqlite"

	"github.com/locks/locks/migrations"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/cronlock"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleAddTx() {
	dir, err := os.MkdirTemp("", "shop")
	check(err)
	db, err := sql.Open("sqlite", filepath.Join(dir, "shop.db")+"?_pragma=busy_timeout(10000)&_txlock=immediate")
	check(err)
	defer func() { check(errors.Join(db.Close(), os.RemoveAll(dir))) }()
	check(migrations.Up(context.Background(), db))
	_, err = db.Exec("CREATE TABLE fees (year integer)")
	check(err)

	for range 2 { // replicas
		c := cron.New()
		id, err := cronlock.AddTx(c, "@yearly", sqllock.New(sqllock.Table(db)), db, "fees", func(ctx context.Context, tick time.Time, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, "INSERT INTO fees VALUES (?)", tick.Year())
			return err
		})
		check(err)
		c.Entry(id).Job.Run() // as c.Start would at the tick
	}
	var fees int
	check(db.QueryRow("SELECT count(*) FROM fees").Scan(&fees))
	fmt.Println(fees)
	// Output: 1
}
