package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"iter"
	mathrand "math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

func init() {
	experiments["watch"] = func(l *lab) {
		stores := append(slices.Clone(queueServers),
			targets.Target{Name: "redis", Kind: servers.Redis}, targets.Target{Name: "zookeeper", Kind: servers.ZooKeeper})
		header("From a new leader's Acquire to a watcher's seeing it, 200 times", "Server", "p50", "p99", "Longest")
		l.each(stores, watchDelay)
		header("Round trips a second of a process that watches", "Server", "No name", "1 name", "1,000 names")
		l.each(targets.Networked(stores), func(l *lab, s targets.Store) {
			fmt.Printf("| %s | %d | %d | %d |\n", s.Name, watchLoad(l, s, 0), watchLoad(l, s, 1), watchLoad(l, s, 1000))
		})
	}
}

func (l *lab) lockerOn(s targets.Store) *sqllock.Locker {
	return l.locker(must(l.connect(s).Locks("")))
}

func watchDelay(l *lab, s targets.Store) {
	leader, name := l.lockerOn(s), rand.Text()
	next, stop := iter.Pull2(l.lockerOn(s).Watch(l.ctx, name))
	defer stop()
	await := func(token int64) {
		for {
			holders, err, _ := next()
			check(err)
			if len(holders) > 0 && holders[0].Token == token {
				return
			}
		}
	}
	lock := must(leader.Acquire(l.ctx, name))
	await(lock.Token())

	var delays []time.Duration
	for range 200 {
		time.Sleep(mathrand.N(30 * time.Millisecond)) // out of step with the polling
		check(lock.Release(l.ctx))
		start := time.Now()
		lock = must(leader.Acquire(l.ctx, name))
		await(lock.Token())
		delays = append(delays, time.Since(start))
	}
	fmt.Printf("| %s | %s | %s | %s |\n", s.Name, ms(quantile(delays, 0.5)), ms(quantile(delays, 0.99)), ms(slices.Max(delays)))
}

func watchLoad(l *lab, s targets.Store, names int) int64 {
	const seconds = 2
	s, network := l.proxied(s)
	locker := l.lockerOn(s)
	must(locker.Holders(l.ctx, "n"))
	ctx, cancel := context.WithCancel(l.ctx)
	var watches sync.WaitGroup
	defer watches.Wait()
	defer cancel()
	for i := range names {
		watches.Go(func() {
			for _, err := range locker.Watch(ctx, fmt.Sprint("n", i)) {
				if ctx.Err() == nil {
					check(err)
				}
			}
		})
	}
	time.Sleep(time.Second / 2)
	before := network.Requests()
	time.Sleep(seconds * time.Second)
	return (network.Requests() - before) / seconds
}
