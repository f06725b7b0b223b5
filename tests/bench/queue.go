package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/proxy"
	"github.com/locks/locks/tests/internal/targets"
)

var queueServers = []targets.Target{targets.Postgres, targets.PgBouncer, targets.MySQL, targets.MariaDB, targets.SQLite}

func init() {
	experiments["readers"] = func(l *lab) {
		header("One Locker takes a name as a reader, again and again", "Server", "1,000 times", "10,000 times", "Ratio")
		l.each(sqlServers, func(l *lab, s targets.Store) {
			readers(l, s, 10) // warms the server
			few, many := readers(l, s, 1000), readers(l, s, 10_000)
			fmt.Printf("| %s | %s | %s | %.1fx |\n", s.Name, ms(few), ms(many), float64(many)/float64(few))
		})
	}
	experiments["handoff"] = func(l *lab) {
		header("From a release to the grant in another Locker", "Server", "p50", "p99", "Uncontended pair, p50", "Ratio")
		l.each(queueServers, handOff)
	}
	experiments["waiters"] = func(l *lab) {
		header("Requests to the server in 3 s of waiting for one name", "Server", "1 goroutine", "1,000 goroutines")
		l.each(sqlServers, func(l *lab, s targets.Store) {
			must(l.table(s).Acquire(l.ctx, "n"))
			fmt.Printf("| %s | %d | %d |\n", s.Name, requestsOfWaiters(l, s, 1), requestsOfWaiters(l, s, 1000))
		})
	}
}

// table is a Locker with a pool of its own, as another process would have.
func (l *lab) table(s targets.Store, opts ...sqllock.Option) *sqllock.Locker {
	return l.locker(sqllock.Table(l.connect(s).DB), opts...)
}

func readers(l *lab, s targets.Store, n int) time.Duration {
	locker, start := l.table(s), time.Now()
	for range n {
		must(locker.Acquire(l.ctx, fmt.Sprint(n), sqllock.Shared()))
	}
	return time.Since(start)
}

func handOff(l *lab, s targets.Store) {
	queued := make(chan struct{}, 1)
	tell := sqllock.WithObserver(func(_ context.Context, e sqllock.Event) {
		if e.Kind == sqllock.EventBusy {
			queued <- struct{}{}
		}
	})
	lockers := []*sqllock.Locker{l.table(s, tell), l.table(s, tell)}
	var handOffs, pairs []time.Duration
	lock := must(lockers[0].Acquire(l.ctx, "n"))
	for i := 1; i <= 200; i++ {
		next := make(chan *sqllock.Lock)
		go func() { next <- must(lockers[i%2].Acquire(l.ctx, "n")) }()
		<-queued
		time.Sleep(10*time.Millisecond + rand.N(40*time.Millisecond)) // out of step with any polling
		start := time.Now()
		check(lock.Release(l.ctx))
		lock = <-next
		handOffs = append(handOffs, time.Since(start))

		start = time.Now()
		check(must(lockers[i%2].Acquire(l.ctx, "alone")).Release(l.ctx))
		pairs = append(pairs, time.Since(start))
	}
	median, pair := quantile(handOffs, 0.5), quantile(pairs, 0.5)
	fmt.Printf("| %s | %s | %s | %s | %.1fx |\n", s.Name, ms(median), ms(quantile(handOffs, 0.99)), ms(pair), float64(median)/float64(pair))
}

// proxied returns the store behind a proxy that counts requests.
func (l *lab) proxied(s targets.Store) (targets.Store, *proxy.Proxy) {
	network := must(proxy.New(s.Addr()))
	l.cleanup(network.Close)
	return s.Via(network.Addr()), network
}

func requestsOfWaiters(l *lab, s targets.Store, waiters int) int64 {
	s, network := l.proxied(s)
	locker := l.table(s)
	ctx, cancel := context.WithCancel(l.ctx)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	for range waiters {
		wg.Go(func() {
			if _, err := locker.Acquire(ctx, "n"); !errors.Is(err, context.Canceled) {
				panic(fmt.Sprint("a wait ended with ", err))
			}
		})
	}
	time.Sleep(time.Second)
	before := network.Requests()
	time.Sleep(3 * time.Second)
	return network.Requests() - before
}
