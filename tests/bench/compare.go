package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/sqllock/driver"
)

// crowd is the number of goroutines in the throughput experiments.
const crowd = 64

// contender is one lock under comparison.
type contender struct {
	name string
	pair func(ctx context.Context, name string) error // acquires and releases
}

// ours is sqllock on a driver.
func (l *lab) ours(name string, d driver.Driver) contender {
	locker := l.locker(d)
	return contender{name, func(ctx context.Context, name string) error {
		lock, err := locker.Acquire(ctx, name)
		if err != nil {
			return err
		}
		return lock.Release(ctx)
	}}
}

// workload is goroutines on distinct names.
type workload struct {
	workers int
	fresh   bool // every name is new; otherwise each goroutine keeps its own
}

func (w workload) String() string {
	names := "reused"
	if w.fresh {
		names = "never-seen"
	}
	return fmt.Sprintf("%d goroutine(s), %s names", w.workers, names)
}

// compare runs the contenders in turn, round after round, and prints their
// medians. The ratio is to the first one in the same round.
func (l *lab) compare(title string, w workload, contenders ...contender) {
	rates := make([][]float64, len(contenders))
	ratios := make([][]float64, len(contenders))
	latencies := make([][]time.Duration, len(contenders))
	prefix := rand.Text()[:6]
	for r := range *rounds + 1 {
		for i, c := range contenders {
			rate, took := l.measure(c, w, fmt.Sprint(prefix, ":", i, ":"), r)
			if r > 0 { // the first round warms pools and caches
				rates[i], latencies[i] = append(rates[i], rate), append(latencies[i], took...)
				ratios[i] = append(ratios[i], rate/rates[0][r-1])
			}
		}
	}
	header(fmt.Sprintf("%s: %v", title, w), "Lock", "Pairs/s", "Ratio", "p50", "p99")
	for i, c := range contenders {
		fmt.Printf("| %s | %.0f | %.2fx | %s | %s |\n", c.name, quantile(rates[i], 0.5), quantile(ratios[i], 0.5),
			ms(quantile(latencies[i], 0.5)), ms(quantile(latencies[i], 0.99)))
	}
}

// measure runs one round, and returns the pairs a second and the time of each.
func (l *lab) measure(c contender, w workload, prefix string, r int) (float64, []time.Duration) {
	var (
		group errgroup.Group
		mu    sync.Mutex
		all   []time.Duration
	)
	start := time.Now()
	for worker := range w.workers {
		group.Go(func() error {
			var took []time.Duration
			own := prefix + strconv.Itoa(worker)
			for now := time.Now(); now.Sub(start) < *round; {
				name := own
				if w.fresh {
					name += ":" + strconv.Itoa(r) + ":" + strconv.Itoa(len(took))
				}
				if err := c.pair(l.ctx, name); err != nil {
					return fmt.Errorf("%s: %w", c.name, err)
				}
				end := time.Now()
				took, now = append(took, end.Sub(now)), end
			}
			mu.Lock()
			defer mu.Unlock()
			all = append(all, took...)
			return nil
		})
	}
	check(group.Wait())
	return float64(len(all)) / time.Since(start).Seconds(), all
}

func header(title string, columns ...string) {
	fmt.Printf("\n%s\n\n| %s |\n|%s\n", title, strings.Join(columns, " | "), strings.Repeat("---|", len(columns)))
}

func quantile[T float64 | time.Duration](values []T, q float64) T {
	slices.Sort(values)
	return values[int(q*float64(len(values)))]
}

func ms(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }
