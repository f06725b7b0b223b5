package faults_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/faults/internal/history"
	"github.com/locks/locks/tests/faults/internal/worker"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/child"
	"github.com/locks/locks/tests/internal/targets"
)

const lease = time.Second

// run is a storm: client processes at work on one backend, beside a reaper.
type run struct {
	*backend
	history.Log
	t        *testing.T
	admin    *sqllock.Locker
	seed     uint64
	seats    []*seat
	clients  atomic.Int64 // how many have been started
	snapshot atomic.Pointer[sql.Tx]
}

// seat is a place for one client after another, behind proxies of its own.
type seat struct {
	sync.Mutex // held by the fault that is at work on it
	proxies    network
	store      targets.Store
	client     int
	process    *child.Process
	reached    chan string   // the name whose holder waits at an aimed moment
	ended      chan struct{} // closed once all of its events are in the history
}

type orders struct {
	worker.Orders
	Store targets.Store
}

var clientRole = child.Define("client", func(o orders) error {
	client, err := o.Store.Connect()
	if err != nil {
		return err
	}
	d, err := client.Locks(o.Strategy)
	if err != nil {
		return err
	}
	worker.Run(o.Orders, d, client.DB)
	return nil
})

// accounts returns the names under which the clients write.
func accounts() []string {
	return slices.Concat(worker.Slow.Names(), worker.Fast.Names(), worker.Pair.Names(), worker.Jobs.Names(), worker.Busy(*busy))
}

func startRun(t *testing.T, b *backend, seed uint64) *run {
	r := &run{backend: b, t: t, admin: b.store.Locker(t), seed: seed}
	b.openAccounts(t, accounts()...)
	r.watch()
	for range 4 {
		s := &seat{reached: make(chan string, 1)}
		s.store, s.proxies = b.proxied(t)
		r.seats = append(r.seats, s)
		r.fill(s)
	}
	return r
}

// watch starts the reaper, and a witness of whether the site serves promptly.
func (r *run) watch() {
	var wg sync.WaitGroup
	ctx := r.t.Context()
	store, _ := r.proxied(r.t)
	witness := store.Locker(r.t, sqllock.WithLease(lease))
	wg.Go(func() {
		worker.Witness(ctx, lease, 0, r.Add, func() error {
			return witness.Do(ctx, "witness", func(context.Context, *sqllock.Lock) error { return nil }, sqllock.WithMaxWait(0))
		})
	})
	if isSQL(r.backend) {
		db := r.store.DB(r.t)
		wg.Go(func() { worker.Reap(ctx, db, lease) })
	}
	r.t.Cleanup(wg.Wait)
}

// fill starts a new client in a seat.
func (r *run) fill(s *seat) {
	s.client = int(r.clients.Add(1))
	o := worker.Orders{
		Strategy: s.store.Strategy, SQLite: s.store.Target == targets.SQLite, Postgres: s.store.IsPostgres(), Stale: r.site.staleReads,
		Client: s.client, Seed: r.seed, Lease: lease, Rest: *rest, Busy: *busy,
	}
	s.process = clientRole.Start(r.t, orders{o, s.store})
	p, ended := s.process, make(chan struct{})
	s.ended = ended
	p.Expect(r.t, "ready")
	go func() {
		defer close(ended)
		for line := range p.Lines {
			r.hear(s, line)
		}
	}()
}

func (r *run) hear(s *seat, line string) {
	var e history.Event
	if err := json.Unmarshal([]byte(line), &e); err != nil {
		e = history.Event{Kind: history.Broke, Rule: history.KnownErrors, Note: "it printed " + line}
	}
	r.Add(e)
	if e.Kind == history.Reached {
		select {
		case s.reached <- e.Name:
		default:
		}
	}
}

// vacate ends a seat's client. One that is asked to stop must do so cleanly.
func (r *run) vacate(s *seat, signal syscall.Signal) {
	s.process.Signal(signal)
	// Only pgx ends a worker's own commit on a silent connection before TCP gives up.
	if (r.store.PQ || r.store.IsSQL() && !r.store.IsPostgres() && r.store.Target != targets.SQLite) && !within(r.soon(), s.ended) {
		from := history.Now()
		s.proxies[0].Reset()
		r.Add(history.Event{Kind: history.Severed, Client: s.client, From: from, At: history.Now()})
	}
	if !within(check.Patience, s.ended) {
		s.process.Signal(syscall.SIGQUIT) // which shows where it hangs
	}
	check.Receive(r.t, "a client to end", s.ended)
	if err := s.process.Wait(); err != nil && (signal != syscall.SIGKILL || err.Error() != "signal: killed") {
		r.t.Errorf("client %d: %v", s.client, err)
	}
}

// progress waits until the clients have had n more grants.
func (r *run) progress(n int) {
	n += r.Count(history.Granted)
	check.Eventually(r.t, "the clients to get locks", func() bool { return r.Count(history.Granted) >= n })
}

// finish stops the clients, checks that every name can be had, and verifies.
func (r *run) finish() {
	for _, s := range r.seats {
		s.process.Signal(syscall.SIGTERM)
	}
	for _, s := range r.seats {
		r.vacate(s, 0)
	}
	ctx, cancel := context.WithTimeout(r.t.Context(), r.soon())
	defer cancel()
	newcomer := r.store.Locker(r.t)
	for _, name := range slices.Concat(accounts(), worker.Permits.Names(), worker.Shards.Names()) {
		if err := newcomer.Do(ctx, name, func(context.Context, *sqllock.Lock) error { return nil }); err != nil {
			r.Add(history.Event{Kind: history.Broke, Rule: history.NeverSticks, Note: "after the faults: " + err.Error()})
		}
	}
	// SQLite's one write lock is not fair, so the witness speaks only for itself.
	blame(r.t, &r.Log, r.verify(r.t, &r.Log, history.Promises{Lease: lease, BestEffort: r.store.Target == targets.SQLite}, accounts()...))
}
