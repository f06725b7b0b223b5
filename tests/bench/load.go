package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

// shortHold is a critical section of about one statement.
const shortHold = 200 * time.Microsecond

var (
	away     = flag.Duration("away", 0, "the time of a round trip to every server, through a proxy")
	loadName = flag.String("load", "", "in the experiment table, skip the loads whose name lacks this `text`")
)

func init() {
	experiments["table"] = func(l *lab) {
		header("The lock table, against the textbook lock", "Server", "Load", "Lock", "Grants/s", "Ratio", "Least to most served", "Median wait")
		l.each(append(sqlServers, targets.PgBouncer), func(l *lab, s targets.Store) {
			for _, w := range loads {
				if strings.Contains(w.name, *loadName) && (w.pooled || s.Kind != servers.PgBouncer) {
					l.scope(func(l *lab) { w.report(l, s.Target) })
				}
			}
		})
	}
}

var loads = []load{
	{name: "One caller on new names", lockers: 1, goroutines: 1, names: newNames},
	{name: "8 Lockers on one name", lockers: 8, goroutines: 1, hold: shortHold, pooled: true},
	{name: "50 Lockers on one name", lockers: 50, goroutines: 1, hold: shortHold, pooled: true},
	{name: "200 Lockers on one name", lockers: 200, goroutines: 1, hold: shortHold},
	{name: "8 Lockers as readers", lockers: 8, goroutines: 1, hold: shortHold, shared: true},
	{name: "8 Lockers of 16 goroutines on Zipf names", lockers: 8, goroutines: 16, hold: time.Millisecond, names: zipfNames},
	{name: "64 goroutines on one name", lockers: 1, goroutines: crowd, hold: shortHold},
	{name: "64 goroutines on new names", lockers: 1, goroutines: crowd, names: newNames, units: crowd},
}

// load is callers that each ask again as soon as they have released.
type load struct {
	name       string
	lockers    int // each with a pool of its own
	goroutines int // of each Locker
	hold       time.Duration
	shared     bool
	names      func() (next func() string) // of one goroutine; by default there is one name
	units      int                         // callers of the textbook lock; by default one
	pooled     bool                        // it also runs through PgBouncer
}

var drawn atomic.Int64

func newNames() func() string {
	return func() string { return "order:" + strconv.FormatInt(drawn.Add(1), 10) }
}

func zipfNames() func() string {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, uint64(drawn.Add(1)))), 1.1, 1, 9999)
	return func() string { return "item:" + strconv.FormatUint(zipf.Uint64(), 10) }
}

// section runs inside under a lock, or in a transaction that stands for one.
type section func(ctx context.Context, name string, inside func()) error

// subject is a lock under a load. prepare makes a store, and returns what opens a client of it.
type subject struct {
	name    string
	prepare func(l *lab, target targets.Target, w load) (open func() section)
}

var subjects = []subject{{"sqllock", func(l *lab, target targets.Target, w load) func() section {
	s := l.distant(l.store(target))
	var opts []sqllock.Option
	if w.shared {
		opts = append(opts, sqllock.Shared())
	}
	return func() section {
		locker := l.table(s, opts...)
		return func(ctx context.Context, name string, inside func()) error {
			lock, err := locker.Acquire(ctx, name)
			if err != nil {
				return err
			}
			inside()
			return lock.Release(ctx)
		}
	}
}}}

// distant returns the store as far away as -away says.
func (l *lab) distant(s targets.Store) targets.Store {
	if *away == 0 {
		return s
	}
	s, network := l.proxied(s)
	network.Latency(*away)
	return s
}

func (w load) report(l *lab, target targets.Target) {
	direct := target
	if target.Kind == servers.PgBouncer {
		direct = targets.Postgres
	}
	unit := l.textbook(l.distant(l.store(direct)))
	results := w.run(l, target, subjects, func(r int) float64 {
		rate, _ := l.measure(unit, workload{workers: max(w.units, 1), fresh: true}, "unit", r)
		return rate
	})
	for i, r := range results {
		fmt.Printf("| %s | %s | %s | %.0f | %.2f | %.2f | %s |\n", target.Name, w.name, subjects[i].name,
			quantile(r.rates, 0.5), quantile(r.ratios, 0.5), r.fairness(), ms(quantile(r.waits, 0.5)))
	}
}

// result is what one subject did in every round.
type result struct {
	rates, ratios []float64
	served        []int // of each caller
	waits         []time.Duration
}

func (r result) fairness() float64 {
	return float64(slices.Min(r.served)) / float64(slices.Max(r.served))
}

// run gives each subject a turn in each round. The ratio is to the round's unit
// or, if that is nil, to the first subject.
func (w load) run(l *lab, target targets.Target, subjects []subject, unit func(round int) float64) []result {
	results, callers := make([]result, len(subjects)), make([][]section, len(subjects))
	for i, s := range subjects {
		open := s.prepare(l, target, w)
		for range w.lockers {
			callers[i] = append(callers[i], slices.Repeat([]section{open()}, w.goroutines)...)
			check(callers[i][len(callers[i])-1](l.ctx, "first use", func() {}))
		}
		results[i].served = make([]int, len(callers[i]))
	}
	for round := range *rounds + 1 {
		var base float64
		if unit != nil {
			base = unit(round)
		}
		for i := range subjects {
			r := &results[i]
			rate, served, waits := w.contend(l.ctx, callers[i])
			if base == 0 {
				base = rate
			}
			if round == 0 { // it warms pools and caches
				continue
			}
			r.rates, r.ratios, r.waits = append(r.rates, rate), append(r.ratios, rate/base), append(r.waits, waits...)
			for k, n := range served {
				r.served[k] += n
			}
		}
	}
	return results
}

// contend runs one round, which starts once the callers have had half a round to form their queues.
func (w load) contend(ctx context.Context, callers []section) (rate float64, served []int, waits []time.Duration) {
	var (
		group   errgroup.Group
		mu      sync.Mutex
		holders atomic.Int32
	)
	from := time.Now().Add(*round / 2)
	until := from.Add(*round)
	served = make([]int, len(callers))
	for i, call := range callers {
		next := func() string { return "busy" }
		if w.names != nil {
			next = w.names()
		}
		group.Go(func() (err error) {
			var waited []time.Duration
			for asked := time.Now(); err == nil && asked.Before(until); asked = time.Now() {
				err = call(ctx, next(), func() {
					now := time.Now()
					if now.After(from) && now.Before(until) {
						waited = append(waited, now.Sub(asked))
					}
					if w.names == nil && !w.shared {
						defer holders.Add(-1)
						if holders.Add(1) != 1 {
							panic("the name has two holders")
						}
					}
					if w.hold >= time.Millisecond {
						time.Sleep(w.hold)
					}
					for w.hold > 0 && time.Since(now) < w.hold { // a sleep would last a millisecond
					}
				})
			}
			mu.Lock()
			defer mu.Unlock()
			served[i], waits = len(waited), append(waits, waited...)
			return err
		})
	}
	check(group.Wait())
	return float64(len(waits)) / round.Seconds(), served, waits
}
