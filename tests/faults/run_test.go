package faults_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/locks/locks/reaper"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/child"
	"github.com/locks/locks/tests/internal/proxy"
	"github.com/locks/locks/tests/internal/targets"
)

// run is three clients at work on one store, with two reapers.
type run struct {
	history
	t       *testing.T
	site    *site
	store   targets.Store
	admin   *sqllock.Locker
	seed    uint64
	defect  string
	seats   []*seat
	clients atomic.Int64 // how many have been started
	checked []event      // what verify last looked at
}

// seat is a place for one client after another, behind proxies of its own.
type seat struct {
	sync.Mutex // held by the fault that is at work on it
	proxies    []*proxy.Proxy
	store      targets.Store
	client     int
	process    *child.Process
	ended      chan struct{} // closed once all of its events are in the history
}

func startRun(t *testing.T, site *site, store targets.Store, seed uint64, defect string) *run {
	r := &run{t: t, site: site, store: store, admin: store.Locker(t), seed: seed, defect: defect}
	if store.IsTable() {
		check.OK(t, store.Exec(
			"CREATE TABLE accounts (name varchar(10) PRIMARY KEY, balance bigint)",
			"CREATE TABLE ledger (name varchar(10), token bigint, balance bigint)",
			"INSERT INTO accounts VALUES ('"+strings.Join(slices.Concat(slowNames, fastNames), "', 0), ('")+"', 0)"))
	}
	if store.IsSQL() {
		r.startReaper()
		r.startReaper()
	}
	for range 3 {
		s := &seat{store: store}
		var addrs []string
		for _, entry := range site.entries {
			p, err := proxy.New(entry)
			check.OK(t, err)
			t.Cleanup(p.Close)
			s.proxies, addrs = append(s.proxies, p), append(addrs, p.Addr())
		}
		s.store.URL = strings.Replace(store.URL, strings.Join(site.entries, ","), strings.Join(addrs, ","), 1)
		r.seats = append(r.seats, s)
		r.fill(s)
	}
	return r
}

func (r *run) startReaper() {
	sweeper := reaper.New(r.store.DB(r.t), reaper.WithLogger(slog.New(slog.DiscardHandler)))
	var wg sync.WaitGroup
	r.t.Cleanup(wg.Wait)
	wg.Go(func() {
		for ctx := r.t.Context(); ctx.Err() == nil; time.Sleep(lease / 5) {
			_, _ = sweeper.Sweep(ctx) // its server may be down
		}
	})
}

// fill starts a new client in a seat.
func (r *run) fill(s *seat) {
	s.client = int(r.clients.Add(1))
	p, ended := clientRole.Start(r.t, orders{s.store, s.client, r.seed, r.defect}), make(chan struct{})
	s.process, s.ended = p, ended
	p.Expect(r.t, "ready")
	go func() {
		defer close(ended)
		for line := range p.Lines {
			var e event
			if err := json.Unmarshal([]byte(line), &e); err != nil {
				e = event{Kind: failed, Note: "it printed " + line}
			}
			r.add(e)
		}
	}()
}

// vacate ends a seat's client. One that is asked to stop must do so cleanly.
func (r *run) vacate(s *seat, signal syscall.Signal) {
	s.process.Signal(signal)
	check.Receive(r.t, "a client to end", s.ended)
	if err := s.process.Wait(); err != nil && (signal != syscall.SIGKILL || err.Error() != "signal: killed") {
		r.t.Errorf("client %d: %v", s.client, err)
	}
}

// progress waits until the clients have had n more grants.
func (r *run) progress(n int) {
	n += r.count(granted)
	check.Eventually(r.t, "the clients to get locks", func() bool { return r.count(granted) >= n })
}

// soon is how long any name may stay out of reach once the faults have stopped.
const soon = 15 * lease

// finish checks that every name can be had, then stops the clients and verifies.
func (r *run) finish() violations {
	ctx, cancel := context.WithTimeout(r.t.Context(), soon)
	defer cancel()
	// Clients go first: only the table and ZooKeeper promise a turn among them.
	for _, s := range r.seats {
		r.vacate(s, syscall.SIGTERM)
	}
	newcomer := r.store.Locker(r.t)
	for _, name := range slices.Concat(slowNames, fastNames, []string{permitName, jobName}) {
		if err := newcomer.Do(ctx, name, func(context.Context, *sqllock.Lock) error { return nil }); err != nil {
			r.t.Errorf("after the faults: %v", err)
		}
	}
	return r.verify()
}

// verify checks the history so far, with the ledger as it stands.
func (r *run) verify() violations {
	events := r.snapshot()
	if r.store.IsTable() {
		client, err := r.store.Connect()
		check.OK(r.t, err)
		defer func() { _ = client.Close() }()
		rows, err := client.DB.Query("SELECT name, token, balance FROM ledger")
		check.OK(r.t, err)
		defer func() { _ = rows.Close() }()
		for rows.Next() {
			e := event{Kind: wrote}
			check.OK(r.t, rows.Scan(&e.Name, &e.Token, &e.Balance))
			events = append(events, e)
		}
		check.OK(r.t, rows.Err())
	}
	r.checked = events
	return verify(events, r.store.Strategy != "")
}
