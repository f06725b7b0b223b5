package main

import (
	"flag"
	"fmt"
	"log/slog"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/reaper"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/targets"
)

var crashed = flag.Int("crashed", 1_000_000, "crashed holders in the experiment reap")

var quiet = reaper.WithLogger(slog.New(slog.DiscardHandler))

func init() {
	experiments["big"] = func(l *lab) { l.each(sqlServers, bigTables) }
	experiments["reap"] = func(l *lab) {
		header(fmt.Sprintf("One sweep of %d crashed holders, beside 4 goroutines", *crashed), "Server", "Reported", "Deleted", "Took", "Peak growth of the heap", "Pairs/s", "Worst p99 of a round")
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
	ours := l.ours("", sqllock.Table(l.connect(s).DB))
	before, swept := heap(), make(chan reaper.Result, 1)
	sweeper := reaper.New(l.connect(s).DB, quiet)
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
