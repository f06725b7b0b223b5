package main

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"log/slog"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/reaper"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/targets"
)

var (
	churnFor = flag.Duration("churn", 5*time.Minute, "length of the experiment churn")
	crashed  = flag.Int("crashed", 1_000_000, "crashed holders in the experiment reap")
	recently = flag.Bool("recently", false, "they crashed within the retention, so reap clears their rows and deletes none")
)

var quiet = reaper.WithLogger(slog.New(slog.DiscardHandler))

func init() {
	experiments["big"] = func(l *lab) { l.each(sqlServers, bigTables) }
	experiments["reap"] = func(l *lab) {
		header(fmt.Sprintf("One sweep of %d crashed holders, beside 4 goroutines", *crashed), "Server", "Cleared", "Deleted", "Took", "Peak growth of the heap", "Pairs/s", "Worst p99 of a round")
		l.each(sqlServers, reap)
	}
	experiments["held"] = func(l *lab) {
		header("Locks held for a default lease of 30 s", "Server", "Locks", "Connections", "Goroutines", "Bytes a lock", "Locks a statement", "Lost")
		l.each(sqlServers, func(l *lab, s targets.Store) {
			for _, n := range []int{10_000, 100_000} {
				l.scope(func(l *lab) { held(l, s, n) })
			}
		})
	}
	experiments["churn"] = func(l *lab) { l.each(sqlServers, churn) }
}

// bigTables grows each table under a client that has planned its statements on
// the empty one.
func bigTables(l *lab, empty targets.Store) {
	contenders := []contender{l.ours("empty", sqllock.Table(l.connect(empty).DB))}
	for _, rows := range []int{100_000, 1_000_000} {
		s := l.store(empty.Target)
		c := l.ours(fmt.Sprint(rows, " rows"), sqllock.Table(l.connect(s).DB))
		l.measure(c, workload{workers: crowd}, "early", 0)
		check(s.Seed("n", rows))
		contenders = append(contenders, c)
	}
	l.compare(empty.Name, workload{workers: crowd}, contenders...)
	l.compare(empty.Name, workload{workers: crowd, fresh: true}, contenders...)
}

func reap(l *lab, s targets.Store) {
	check(s.Seed("n", *crashed))
	retention := 10 * time.Minute
	if *recently {
		retention = 100 * 365 * 24 * time.Hour
	}
	ours := l.ours("", sqllock.Table(l.connect(s).DB))
	before, swept := heap(), make(chan reaper.Result, 1)
	sweeper := reaper.New(l.connect(s).DB, quiet, reaper.WithRetention(retention))
	go func() { swept <- must(sweeper.Sweep(l.ctx)) }()
	var (
		peak    int64
		slowest time.Duration
		rates   []float64
	)
	for len(swept) == 0 {
		rate, took := l.measure(ours, workload{workers: 4}, "n", 0)
		rates, slowest, peak = append(rates, rate), max(slowest, quantile(took, 0.99)), max(peak, heap()-before)
	}
	result := <-swept
	fmt.Printf("| %s | %d | %d | %.1f s | %.1f MB | %.0f | %s |\n", s.Name, result.Crashed, result.Deleted, result.Duration.Seconds(), float64(peak)/1e6, quantile(rates, 0.5), ms(slowest))
}

func heap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func held(l *lab, s targets.Store, n int) {
	s, network := l.proxied(s)
	db := l.connect(s).DB
	locker, locks := l.locker(sqllock.Table(db)), make([]*sqllock.Lock, n)
	bytes, goroutines := heap(), runtime.NumGoroutine()
	var group errgroup.Group
	group.SetLimit(500)
	for i := range locks {
		group.Go(func() (err error) {
			locks[i], err = locker.Acquire(l.ctx, fmt.Sprint("held:", n, ":", i))
			return err
		})
	}
	check(group.Wait())

	const renewals = 3 // in one lease
	requests, most := network.Requests(), 0
	for start := time.Now(); time.Since(start) < locks[0].Lease(); time.Sleep(10 * time.Millisecond) {
		most = max(most, runtime.NumGoroutine()-goroutines)
	}
	requests = network.Requests() - requests
	lost := 0
	for _, lock := range locks {
		if lock.Err() != nil {
			lost++
		}
	}
	fmt.Printf("| %s | %d | %d | %d | %d | %d | %d |\n", s.Name, n, db.Stats().OpenConnections, most, (heap()-bytes)/int64(n), int64(renewals*n)/requests, lost)
}

// churn takes 2,000 never-seen names a second, under a reaper with the least retention.
func churn(l *lab, s targets.Store) {
	const perSecond = 2000
	ctx, cancel := context.WithCancel(l.ctx)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	db := l.connect(s).DB
	wg.Go(func() {
		check(reaper.New(db, quiet, reaper.WithRetention(time.Minute), reaper.WithSchedule("@every 10s")).Run(ctx))
	})
	ours := l.ours("", sqllock.Table(l.connect(s).DB))
	var names atomic.Int64
	start := time.Now()
	for range crowd {
		wg.Go(func() {
			for ctx.Err() == nil {
				n := names.Add(1)
				time.Sleep(time.Until(start.Add(time.Duration(n) * time.Second / perSecond)))
				check(ours.pair(l.ctx, "order:"+strconv.FormatInt(n, 10)))
			}
		})
	}
	header(s.Name+": never-seen names, with a retention of 1 min and a sweep every 10 s", "Time", "Names used", "Rows", "Size with indexes")
	for i := range time.Duration(5) {
		at := *churnFor * (i + 1) / 5
		time.Sleep(time.Until(start.Add(at)))
		fmt.Printf("| %v | %d | %d | %.0f MB |\n", at, names.Load(), number(db, "SELECT count(*) FROM sqllock_locks"), float64(size(s, db))/1e6)
	}
}

func number(db *sql.DB, query string) (n int64) {
	check(db.QueryRow(query).Scan(&n))
	return n
}

func size(s targets.Store, db *sql.DB) int64 {
	if s.IsPostgres() {
		return number(db, "SELECT pg_total_relation_size('sqllock_locks')")
	}
	must(db.Exec("ANALYZE TABLE sqllock_locks"))
	return number(db, "SELECT sum(data_length + index_length) FROM information_schema.tables WHERE table_schema = DATABASE()")
}
