package worker

import (
	"bufio"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/locks/locks/reaper"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/faults/internal/history"
)

// Orders is what a client process is told.
type Orders struct {
	URL      string
	Strategy string
	SQLite   bool
	Postgres bool
	Client   int
	Seed     uint64
	Lease    time.Duration
	Rest     time.Duration // the longest pause between two calls of a worker
	Wide     int           // how many workers take names that are seldom busy
}

// The signals that a client process obeys. After one that names a moment, the
// next worker to get there says history.Reached, and waits for a line of input.
const (
	FillPool    = syscall.SIGUSR1
	BeforeGuard = syscall.SIGUSR2 // it has its grant, and has read what it will write back
	AfterGuard  = syscall.SIGHUP  // it has guarded, or called LockTx, and not yet committed
)

// Quiet is a logger that says nothing.
var Quiet = slog.New(slog.DiscardHandler)

type process struct {
	*Client
	Orders
	table bool
	born  time.Duration
	aim   atomic.Int32 // the signal of a moment
	input chan struct{}
}

// Run is the life of a client process. It prints "ready" and then its events,
// until TERM.
func Run(o Orders, d driver.Driver, db *sql.DB) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if o.Strategy == "row" {
		o.Wide = min(o.Wide, maxWideRows)
	}
	var output sync.Mutex
	encoder := json.NewEncoder(os.Stdout)
	p := &process{Orders: o, born: history.Now(), table: db != nil && o.Strategy == "", input: make(chan struct{}), Client: &Client{
		ID: o.Client, DB: db, Locker: sqllock.New(d, sqllock.WithLease(o.Lease), sqllock.WithLogger(Quiet)),
		Record: func(e history.Event) {
			output.Lock()
			defer output.Unlock()
			_ = encoder.Encode(e) // with the harness gone, this process is killed
		},
	}}
	if db != nil {
		db.SetMaxOpenConns(p.poolSize())
		db.SetMaxIdleConns(p.poolSize())
	}
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, FillPool, BeforeGuard, AfterGuard)
	fmt.Println("ready")

	// These end with the process.
	go p.obey(ctx, signals)
	go p.readInput()
	go Witness(ctx, o.Lease, o.Client, p.Record, func() error { return nil })

	var workers sync.WaitGroup
	for i, work := range p.jobs() {
		w := &worker{p, rand.New(rand.NewPCG(o.Seed, uint64(o.Client*1000+i)))}
		workers.Go(func() {
			for ctx.Err() == nil {
				if p.Judge(work(w, ctx)) != nil {
					time.Sleep(10 * time.Millisecond)
				}
				time.Sleep(w.upTo(o.Rest))
			}
		})
	}
	workers.Wait()
	closing, cancel := context.WithTimeout(context.Background(), o.Lease)
	defer cancel()
	_ = p.Locker.Close(closing) // its store may be down
}

// maxWideRows is small, since each row lock takes a connection.
const maxWideRows = 2

// poolSize has room for a row lock for each worker.
func (p *process) poolSize() int { return 14 + min(p.Wide, maxWideRows) }

func (p *process) obey(ctx context.Context, signals <-chan os.Signal) {
	for s := range signals {
		if s == FillPool {
			p.fillPool(ctx)
		} else {
			p.aim.Store(int32(s.(syscall.Signal)))
		}
	}
}

func (p *process) readInput() {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if p.aim.Swap(0) == 0 { // otherwise nobody has got there, and it is called off
			p.input <- struct{}{}
		}
	}
}

// reach waits here if a fault is aimed at this moment.
func (p *process) reach(moment syscall.Signal, name string) {
	if p.aim.CompareAndSwap(int32(moment), 0) {
		p.Say(history.Event{Kind: history.Reached, Name: name})
		<-p.input
	}
}

func (p *process) fillPool(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, p.Lease*3/2)
	defer cancel()
	var hogs sync.WaitGroup
	for range 2 * p.poolSize() {
		hogs.Go(func() {
			if conn, err := p.DB.Conn(ctx); err == nil {
				<-ctx.Done()
				_ = conn.Close()
			}
		})
	}
	hogs.Wait()
}

// Witness records trouble for a client, or with 0 for all, whenever probe fails
// or the machine is too busy to run it on time. It returns when ctx ends.
func Witness(ctx context.Context, lease time.Duration, client int, record func(history.Event), probe func() error) {
	for from := history.Now(); ctx.Err() == nil; {
		time.Sleep(lease / 20)
		err := probe()
		at := history.Now()
		if err != nil || at-from > lease/20+lease/10 {
			record(history.Event{Kind: history.Troubled, Client: client, From: from, At: at, Note: "stall"})
		}
		from = at
	}
}

// Reap sweeps twice a lease, with the shortest retention, until ctx ends.
func Reap(ctx context.Context, db *sql.DB, lease time.Duration, deleted func(int)) {
	sweeper := reaper.New(db, reaper.WithLogger(Quiet), reaper.WithRetention(time.Minute))
	for ; ctx.Err() == nil; time.Sleep(lease / 2) {
		result, _ := sweeper.Sweep(ctx) // its server may be down
		deleted(result.Deleted)
	}
}
