package sqllock_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync"
	"time"

	_ "modernc.org/sqlite"

	"github.com/locks/locks/migrations"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/memlock"
)

// openShop stands for the application's own database.
func openShop(ctx context.Context) (db *sql.DB, remove func()) {
	dir, err := os.MkdirTemp("", "shop")
	check(err)
	db, err = sql.Open("sqlite", filepath.Join(dir, "shop.db")+"?_pragma=busy_timeout(10000)&_txlock=immediate")
	check(err)
	check(migrations.Up(ctx, db))
	_, err = db.ExecContext(ctx, "CREATE TABLE payments (order_id integer)")
	check(err)
	return db, func() { check(errors.Join(db.Close(), os.RemoveAll(dir))) }
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx := context.Background()
	db, remove := openShop(ctx)
	defer remove()

	lock, err := sqllock.Acquire(ctx, db, "order:42")
	check(err)
	defer lock.Release(ctx) //nolint:errcheck // the guard has decided the outcome

	tx, err := db.BeginTx(lock.Context(), nil)
	check(err)
	defer tx.Rollback() //nolint:errcheck // it does nothing after the commit
	_, err = tx.ExecContext(ctx, "INSERT INTO payments VALUES (42)")
	check(err)
	check(lock.Guard(ctx, tx))
	fmt.Println("paid:", tx.Commit() == nil)

	_, err = sqllock.TryAcquire(ctx, db, "order:42")
	fmt.Println("busy:", errors.Is(err, sqllock.ErrLocked))
	// Output:
	// paid: true
	// busy: true
}

func ExampleLock_InTx() {
	ctx := context.Background()
	db, remove := openShop(ctx)
	defer remove()

	err := sqllock.Do(ctx, db, "order:42", func(ctx context.Context, lock *sqllock.Lock) error {
		// An operator takes the lock away, and its holder does not know yet.
		check(sqllock.New(sqllock.Table(db)).ForceRelease(ctx, "order:42"))

		return lock.InTx(ctx, db, nil, func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, "INSERT INTO payments VALUES (42)")
			return err
		})
	})
	var payments int
	check(db.QueryRow("SELECT count(*) FROM payments").Scan(&payments))
	fmt.Println(errors.Is(err, sqllock.ErrLost), payments)
	// Output: true 0
}

func ExampleLocker_Once() {
	ctx := context.Background()
	store := memlock.New()
	tick := time.Date(2020, 1, 1, 3, 0, 0, 0, time.UTC) // when the job was scheduled

	for _, replica := range []string{"a", "b"} {
		ran, err := sqllock.New(store).Once(ctx, "report", tick, func(context.Context, *sqllock.Lock) error { return nil })
		fmt.Println(replica, ran, err)
	}
	// Output:
	// a true <nil>
	// b false <nil>
}

func ExampleLocker_Lead() {
	ctx, shutDown := context.WithCancel(context.Background())
	defer shutDown()

	err := sqllock.New(memlock.New()).Lead(ctx, "scheduler", func(ctx context.Context, _ *sqllock.Lock) error {
		fmt.Println("leading")
		shutDown()
		<-ctx.Done() // or the lock is lost, and Lead campaigns again
		return nil
	})
	fmt.Println(err)
	// Output:
	// leading
	// <nil>
}

func ExampleLocker_AcquireAll() {
	ctx := context.Background()
	set, err := sqllock.New(memlock.New()).AcquireAll(ctx, []string{"account:2", "account:1", "account:2"})
	check(err)
	for _, lock := range set.Locks() {
		fmt.Println(lock.Name())
	}
	check(set.Release(ctx))
	// Output:
	// account:1
	// account:2
}

func ExampleWithLimit() {
	ctx := context.Background()
	locker := sqllock.New(memlock.New())
	for range 3 {
		_, err := locker.TryAcquire(ctx, "exports", sqllock.WithLimit(2))
		fmt.Println(err == nil)
	}
	check(locker.Close(ctx))
	// Output:
	// true
	// true
	// false
}

func ExampleShared() {
	ctx := context.Background()
	locker := sqllock.New(memlock.New())
	_, first := locker.TryAcquire(ctx, "prices", sqllock.Shared())
	_, second := locker.TryAcquire(ctx, "prices", sqllock.Shared())
	_, writer := locker.TryAcquire(ctx, "prices")
	fmt.Println(first, second, errors.Is(writer, sqllock.ErrLocked))
	check(locker.Close(ctx))
	// Output: <nil> <nil> true
}

func ExampleReentrant() {
	locker := sqllock.New(memlock.New(), sqllock.Reentrant())
	check(locker.Do(context.Background(), "order:42", func(ctx context.Context, outer *sqllock.Lock) error {
		return locker.Do(ctx, "order:42", func(_ context.Context, inner *sqllock.Lock) error {
			fmt.Println(inner.Token() == outer.Token())
			return nil
		})
	}))
	// Output: true
}

func ExampleLock_Detach() {
	ctx := context.Background()
	store := memlock.New()
	web, worker := sqllock.New(store), sqllock.New(store)

	lock, err := web.Acquire(ctx, "export:7")
	check(err)
	handle, err := lock.Detach(ctx, 10*time.Minute) // travels with the job
	check(err)

	resumed, err := worker.Resume(ctx, handle)
	check(err)
	fmt.Println(resumed.Name(), resumed.Token() > lock.Token())
	_, err = worker.Resume(ctx, handle) // the job is delivered again
	fmt.Println(errors.Is(err, sqllock.ErrLost))
	check(resumed.Release(ctx))
	// Output:
	// export:7 true
	// true
}

func ExampleLock_Extend() {
	ctx := context.Background()
	locker := sqllock.New(memlock.New())
	lock, err := locker.Acquire(ctx, "report", sqllock.WithLease(time.Minute), sqllock.WithoutRenewal())
	check(err)
	check(lock.Extend(ctx, time.Hour))

	holders, err := locker.Holders(ctx, "report")
	check(err)
	fmt.Println(time.Until(holders[0].ExpiresAt) >= time.Hour)
	check(lock.Release(ctx))
	// Output: true
}

func ExampleWithMinHold() {
	store := memlock.New()
	for _, replica := range []string{"a", "b"} {
		err := sqllock.New(store).Do(context.Background(), "report", func(context.Context, *sqllock.Lock) error {
			fmt.Println(replica, "runs the job")
			return nil
		}, sqllock.WithMinHold(time.Minute), sqllock.WithMaxWait(0))
		if errors.Is(err, sqllock.ErrLocked) {
			fmt.Println(replica, "skips it")
		}
	}
	// Output:
	// a runs the job
	// b skips it
}

func ExampleLocker_Holders() {
	ctx := context.Background()
	locker := sqllock.New(memlock.New(), sqllock.WithOwner("node-a:8080"))
	_, err := locker.AcquireAll(ctx, []string{"shard:1", "shard:10"})
	check(err)
	holders, err := locker.Holders(ctx, "shard:1")
	check(err)
	fmt.Println(len(holders), holders[0].Owner)
	check(locker.Close(ctx))
	// Output: 1 node-a:8080
}

func ExampleLocker_Watch() {
	ctx := context.Background()
	store := memlock.New()
	leader, err := sqllock.New(store).Acquire(ctx, "leader", sqllock.WithOwner("node-a:8080"))
	check(err)

	for holders, err := range sqllock.New(store).Watch(ctx, "leader") {
		check(err)
		if len(holders) == 0 {
			fmt.Println("no leader")
			break
		}
		fmt.Println("following", holders[0].Owner)
		check(leader.Release(ctx))
	}
	// Output:
	// following node-a:8080
	// no leader
}

func ExampleLocker_AcquireAny() {
	ctx := context.Background()
	locker := sqllock.New(memlock.New())
	for range 2 {
		lock, err := locker.AcquireAny(ctx, []string{"shard:1", "shard:2", "shard:3"})
		check(err)
		fmt.Println(lock.Name())
	}
	check(locker.Close(ctx))
	// Output:
	// shard:1
	// shard:2
}

func ExampleLockedError() {
	ctx := context.Background()
	locker := sqllock.New(memlock.New())
	_, err := locker.Acquire(ctx, "report", sqllock.WithOwner("ann"), sqllock.WithLease(time.Hour))
	check(err)

	_, err = locker.TryAcquire(ctx, "report")
	var locked *sqllock.LockedError
	if errors.As(err, &locked) {
		fmt.Println(locked.Owner, locked.Left.Round(time.Hour))
	}
	check(locker.Close(ctx))
	// Output: ann 1h0m0s
}

func ExampleAsTx() {
	ctx := context.Background()
	db, remove := openShop(ctx)
	defer remove()

	check(sqllock.Do(ctx, db, "order:42", func(ctx context.Context, lock *sqllock.Lock) error {
		begun, err := db.BeginTx(ctx, nil)
		check(err)
		tx := struct{ *sql.Tx }{begun} // with GORM, tx.Statement.ConnPool
		fmt.Println("a transaction:", lock.GuardWith(ctx, sqllock.AsTx(tx)) == nil)
		fmt.Println("a pool:", lock.GuardWith(ctx, sqllock.AsTx(db)) == nil)
		return tx.Commit()
	}))
	// Output:
	// a transaction: true
	// a pool: false
}

func ExampleSet_InTx() {
	ctx := context.Background()
	db, remove := openShop(ctx)
	defer remove()

	set, err := sqllock.New(sqllock.Table(db)).AcquireAll(ctx, []string{"order:1", "order:2"})
	check(err)
	fmt.Println(set.InTx(ctx, db, nil, func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, "INSERT INTO payments VALUES (1), (2)")
		return err
	}))
	check(set.Release(ctx))
	// Output: <nil>
}

func ExampleWithMaxHold() {
	err := sqllock.New(memlock.New()).Do(context.Background(), "report", func(ctx context.Context, _ *sqllock.Lock) error {
		<-ctx.Done() // a job that hangs
		return nil
	}, sqllock.WithMaxHold(10*time.Millisecond))
	fmt.Println(errors.Is(err, sqllock.ErrLost), errors.Is(err, sqllock.ErrExpired))
	// Output: true true
}

func ExampleIfToken() {
	ctx := context.Background()
	locker := sqllock.New(memlock.New())
	seen, err := locker.Acquire(ctx, "report")
	check(err)
	check(seen.Release(ctx))
	next, err := locker.Acquire(ctx, "report") // the name has passed on
	check(err)

	err = locker.ForceRelease(ctx, "report", sqllock.IfToken(seen.Token()))
	fmt.Println(errors.Is(err, sqllock.ErrLost), next.Release(ctx))
	// Output: true <nil>
}

func ExampleLock_Wanted() {
	ctx := context.Background()
	store := memlock.New()
	upload, err := sqllock.New(store).Acquire(ctx, "upload:7")
	check(err)
	go func() {
		check(upload.Wanted(ctx))
		fmt.Println("making way")
		check(upload.Release(ctx))
	}()

	check(sqllock.New(store).Do(ctx, "upload:7", func(context.Context, *sqllock.Lock) error {
		fmt.Println("resuming the upload")
		return nil
	}))
	// Output:
	// making way
	// resuming the upload
}

func ExampleLocker_Balance() {
	ctx, shutDown := context.WithCancel(context.Background())
	started := make(chan string)
	go func() {
		defer shutDown()
		fmt.Println(<-started)
		fmt.Println(<-started)
	}()

	partitions := []string{"orders:0", "orders:1"}
	err := sqllock.New(memlock.New()).Balance(ctx, "consumers", partitions, func(ctx context.Context, lock *sqllock.Lock) error {
		started <- lock.Name()
		<-ctx.Done() // or the partition moves to another worker
		return nil
	})
	fmt.Println(errors.Is(err, context.Canceled))
	// Unordered output:
	// orders:0
	// orders:1
	// true
}

func ExampleDoTx() {
	ctx := context.Background()
	db, remove := openShop(ctx)
	defer remove()

	err := sqllock.DoTx(ctx, db, "order:42", func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, "INSERT INTO payments VALUES (42)")
		return err
	}, sqllock.WithTxOptions(sql.TxOptions{Isolation: sql.LevelSerializable}))
	var payments int
	check(db.QueryRow("SELECT count(*) FROM payments").Scan(&payments))
	fmt.Println(err, payments)
	// Output: <nil> 1
}

func ExampleLocker_OnceTx() {
	ctx := context.Background()
	db, remove := openShop(ctx)
	defer remove()
	tick := time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC) // the month to pay for

	for _, replica := range []string{"a", "b"} {
		ran, err := sqllock.New(sqllock.Table(db)).OnceTx(ctx, db, "rent", tick, func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, "INSERT INTO payments VALUES (42)")
			return err
		})
		fmt.Println(replica, ran, err)
	}
	// Output:
	// a true <nil>
	// b false <nil>
}

func Example_deadlock() {
	locker := sqllock.New(memlock.New())
	var holding sync.WaitGroup
	holding.Add(2)
	results := make(chan error)
	transfer := func(from, to string) {
		results <- locker.Do(context.Background(), from, func(ctx context.Context, _ *sqllock.Lock) error {
			holding.Done()
			holding.Wait()
			return locker.Do(ctx, to, func(context.Context, *sqllock.Lock) error { return nil }) // AcquireAll would not deadlock
		})
	}
	go transfer("account:1", "account:2")
	go transfer("account:2", "account:1")
	for range 2 {
		fmt.Println(errors.Is(<-results, sqllock.ErrDeadlock))
	}
	// Unordered output:
	// true
	// false
}
