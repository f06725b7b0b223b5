package faults_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/child"
	"github.com/locks/locks/tests/internal/targets"
)

const (
	lease    = time.Second
	poolSize = 12
)

var (
	// Slow names are held across renewals, so that most faults hit a holder.
	slowNames = []string{"slow0", "slow1"}
	fastNames = []string{"fast0", "fast1", "fast2", "fast3", "fast4", "fast5"}
)

const permitName, jobName = "permits", "job"

// orders is what a client process is told.
type orders struct {
	Store  targets.Store
	Client int
	Seed   uint64
	Defect string // a key of defects, if its driver is to be broken
}

type client struct {
	orders
	locker *sqllock.Locker
	db     *sql.DB // nil on Redis and ZooKeeper
	grants atomic.Int64
	output sync.Mutex
}

// clientRole works until TERM, and prints its events. USR1 makes it fill its pool.
var clientRole = child.Define("client", func(o orders) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	hog := make(chan os.Signal, 1)
	signal.Notify(hog, syscall.SIGUSR1)
	store, err := o.Store.Connect()
	if err != nil {
		return err
	}
	d, err := store.Locks(o.Store.Strategy)
	if err != nil {
		return err
	}
	if o.Defect != "" {
		d = defects[o.Defect].apply(d.(tableDriver))
	}
	c := &client{orders: o, db: store.DB, locker: sqllock.New(d, sqllock.WithLease(lease), sqllock.WithLogger(slog.New(slog.DiscardHandler)))}
	if c.db != nil {
		c.db.SetMaxOpenConns(poolSize)
		c.db.SetMaxIdleConns(poolSize)
		go func() {
			for range hog {
				c.fillPool(ctx)
			}
		}()
	}
	fmt.Println("ready")

	var workers sync.WaitGroup
	for i, work := range []func(context.Context, *rand.Rand) error{c.slow, c.fast, c.fast, c.fast, c.shapes} {
		random := rand.New(rand.NewPCG(o.Seed, uint64(o.Client*100+i)))
		workers.Go(func() {
			for ctx.Err() == nil {
				if c.judge(work(ctx, random)) != nil {
					time.Sleep(10 * time.Millisecond)
				}
			}
		})
	}
	workers.Wait()
	closing, cancel := context.WithTimeout(context.Background(), lease)
	defer cancel()
	_ = c.locker.Close(closing) // its store may be down
	return nil
})

func (c *client) say(e event) {
	e.Client = c.Client
	line, _ := json.Marshal(e) // strings and numbers always encode
	c.output.Lock()
	defer c.output.Unlock()
	fmt.Println(string(line))
}

// judge reports an error that a caller could not tell what to do with.
func (c *client) judge(err error) error {
	for _, known := range []error{nil, sqllock.ErrLocked, sqllock.ErrLost, sqllock.ErrUnavailable, context.Canceled, context.DeadlineExceeded} {
		if errors.Is(err, known) {
			return err
		}
	}
	c.say(event{Kind: failed, Note: err.Error()})
	return err
}

func (c *client) fillPool(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lease*3/2)
	defer cancel()
	var hogs sync.WaitGroup
	for range 2 * poolSize {
		hogs.Go(func() {
			if conn, err := c.db.Conn(ctx); err == nil {
				<-ctx.Done()
				_ = conn.Close()
			}
		})
	}
	hogs.Wait()
}

func pick[T any](random *rand.Rand, items []T) T { return items[random.IntN(len(items))] }

func upTo(random *rand.Rand, d time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(d)))
}

func (c *client) slow(ctx context.Context, random *rand.Rand) error {
	return c.hold(ctx, random, pick(random, slowNames), exclusive, upTo(random, lease))
}

func (c *client) fast(ctx context.Context, random *rand.Rand) error {
	if c.Store.IsTable() && random.IntN(4) == 0 {
		return c.hold(ctx, random, pick(random, fastNames), reader, upTo(random, 2*time.Millisecond))
	}
	return c.hold(ctx, random, pick(random, fastNames), exclusive, upTo(random, time.Millisecond))
}

// shapes uses permits and Once, where the backend has them.
func (c *client) shapes(ctx context.Context, random *rand.Rand) error {
	switch {
	case c.Store.Strategy != "":
		return c.fast(ctx, random)
	case c.Store.IsTable() && random.IntN(3) > 0:
		return c.hold(ctx, random, permitName, permit, upTo(random, 40*time.Millisecond))
	}
	tick := time.Now().Truncate(100 * time.Millisecond)
	ran, err := c.locker.Once(ctx, jobName, tick, func(context.Context, *sqllock.Lock) error { return nil })
	if ran && err == nil {
		c.say(event{Kind: ticked, Token: tick.UnixMicro()})
	}
	time.Sleep(upTo(random, 20*time.Millisecond))
	return err
}

// hold takes a name in one of the ways that callers do, and keeps it for d.
func (c *client) hold(ctx context.Context, random *rand.Rand, name string, m mode, d time.Duration) error {
	opts := map[mode][]sqllock.Option{reader: {sqllock.Shared()}, permit: {sqllock.WithLimit(permits)}}[m]
	patience := 2 * lease
	switch random.IntN(16) {
	case 0:
		opts = append(opts, sqllock.WithMaxWait(0))
	case 1:
		opts = append(opts, sqllock.WithoutRenewal())
	case 2:
		patience = upTo(random, 5*time.Millisecond)
	}
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	asked := now()
	lock, err := c.locker.Acquire(waiting, name, opts...)
	if err != nil {
		return err
	}
	start, grant := now(), c.grants.Add(1)
	c.say(event{Kind: granted, Grant: grant, Name: name, Mode: m, Token: lock.Token(), From: asked, At: start})
	holds := func() bool {
		at := now() // before the question, so that a pause cannot stretch the belief
		err := lock.Err()
		if err == nil {
			c.say(event{Kind: believes, Grant: grant, At: at})
		}
		return err == nil
	}

	balance := int64(-1)
	if c.Store.IsTable() && m != permit && random.IntN(2) == 0 {
		if c.db.QueryRowContext(waiting, "SELECT balance FROM accounts WHERE name = '"+name+"'").Scan(&balance) == nil {
			c.say(event{Kind: saw, Grant: grant, Balance: balance})
		}
	}
	for left := d; left > 0; left = start + d - now() {
		time.Sleep(min(left, 10*time.Millisecond))
		if !holds() {
			break
		}
	}
	if balance >= 0 || m == permit {
		c.transact(lock, random, d/4, func(ctx context.Context, tx *sql.Tx) error {
			if m == exclusive {
				return pay(ctx, tx, lock, balance+1)
			}
			at := now()
			_, err := tx.ExecContext(ctx, "SELECT 1")
			if err == nil {
				c.say(event{Kind: guarding, Grant: grant, At: at})
			}
			return err
		})
		holds()
	}
	return lock.Release(ctx)
}

// transact works as the most careless caller would, who relies on the guard
// alone: it dawdles with its transaction open, and sometimes releases first.
func (c *client) transact(lock *sqllock.Lock, random *rand.Rand, dawdle time.Duration, work func(context.Context, *sql.Tx) error) {
	ctx, cancel := context.WithTimeout(context.Background(), 4*lease)
	defer cancel()
	tx, err := c.db.BeginTx(ctx, nil)
	if err != nil {
		return
	}
	defer func() { _ = tx.Rollback() }()
	if lock.Guard(ctx, tx) != nil {
		return
	}
	if c.Store.Target != targets.SQLite { // where a guard stops every other write
		if random.IntN(8) == 0 {
			_ = c.judge(lock.Release(ctx))
		}
		time.Sleep(dawdle)
	}
	if work(ctx, tx) == nil {
		_ = tx.Commit() // the ledger says afterwards what became of it
	}
}

func pay(ctx context.Context, tx *sql.Tx, lock *sqllock.Lock, balance int64) error {
	_, err := tx.ExecContext(ctx, fmt.Sprintf("UPDATE accounts SET balance = %d WHERE name = '%s'", balance, lock.Name()))
	if err == nil {
		_, err = tx.ExecContext(ctx, fmt.Sprintf("INSERT INTO ledger VALUES ('%s', %d, %d)", lock.Name(), lock.Token(), balance))
	}
	return err
}
