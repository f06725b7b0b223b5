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
	Strategy string
	SQLite   bool
	Postgres bool
	Stale    bool // see Client.StaleReads
	Client   int
	Seed     uint64
	Lease    time.Duration
	Rest     time.Duration // the longest pause between two calls for a busy name
	Busy     int           // how many names are busy
}

// The signals that a client process obeys. After one that names a moment, the
// next worker to get there says history.Reached, and waits for a line of input.
const (
	FillPool    = syscall.SIGUSR1
	Crowd       = syscall.SIGWINCH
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
	var output sync.Mutex
	encoder := json.NewEncoder(os.Stdout)
	p := &process{Orders: o, born: history.Now(), table: db != nil && o.Strategy == "", input: make(chan struct{}), Client: &Client{
		ID: o.Client, DB: db, Postgres: o.Postgres, StaleReads: o.Stale, Locker: sqllock.New(d, sqllock.WithLease(o.Lease), sqllock.WithLogger(Quiet)),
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
	signal.Notify(signals, FillPool, Crowd, BeforeGuard, AfterGuard)
	fmt.Println("ready")

	// These end with the process.
	go p.obey(ctx, signals)
	go p.readInput()
	go Witness(ctx, o.Lease, o.Client, p.Record, func() error { return nil })

	var workers sync.WaitGroup
	seeds := rand.New(rand.NewPCG(o.Seed, uint64(o.Client)))
	start := func(work job, rest time.Duration) {
		w := &worker{p, rand.New(rand.NewPCG(o.Seed, seeds.Uint64()))}
		workers.Go(func() {
			for ctx.Err() == nil {
				if p.Judge(work(w, ctx)) != nil {
					time.Sleep(10 * time.Millisecond)
				}
				time.Sleep(w.upTo(rest))
			}
		})
	}
	rest := 50 * time.Millisecond
	if o.SQLite { // it runs in the clients, where the race detector makes it slow
		rest, o.Rest = 5*rest, 5*o.Rest
	}
	for _, work := range p.jobs() {
		start(work, rest)
	}
	for _, name := range Busy(o.Busy) {
		start(func(w *worker, ctx context.Context) error { return w.busy(ctx, name) }, o.Rest)
	}
	workers.Wait()
	closing, cancel := context.WithTimeout(context.Background(), o.Lease)
	defer cancel()
	_ = p.Locker.Close(closing) // its store may be down
}

// poolSize has room for a row lock for each worker.
func (p *process) poolSize() int { return 14 + p.Busy }

func (p *process) obey(ctx context.Context, signals <-chan os.Signal) {
	for s := range signals {
		switch s {
		case FillPool:
			full, cancel := context.WithTimeout(ctx, p.Lease*3/2)
			p.FillPool(full, 2*p.poolSize())
			cancel()
		case Crowd:
			go p.crowd(ctx)
		default:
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
func Reap(ctx context.Context, db *sql.DB, lease time.Duration) {
	sweeper := reaper.New(db, reaper.WithLogger(Quiet), reaper.WithRetention(time.Minute))
	for ; ctx.Err() == nil; time.Sleep(lease / 2) {
		_, _ = sweeper.Sweep(ctx) // its server may be down
	}
}
