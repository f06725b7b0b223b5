package sidecar

import (
	"context"
	"database/sql"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/locks/locks/cmd/internal/survey"
	"github.com/locks/locks/internal/store"
)

const countPause = 15 * time.Second

// tally is the lock table at one time. It has no names, of which there may be millions.
type tally struct {
	held, waiters, blocked  float64
	oldestHold, longestWait float64
	rows, bytes             float64
	taken                   float64
}

// gauges exports the last whole tally. A scrape never reaches the database.
type gauges struct {
	last atomic.Pointer[tally]
	due  chan struct{}
}

func newGauges() *gauges {
	g := &gauges{due: make(chan struct{}, 1)}
	g.last.Store(new(tally))
	export := func(name, help string, value func(*tally) float64) {
		promauto.NewGaugeFunc(prometheus.GaugeOpts{Namespace: "sqllock", Name: name, Help: help}, func() float64 { return value(g.last.Load()) })
	}
	export("locks_held", "Holders, with each reader and permit counted.", func(t *tally) float64 { return t.held })
	export("waiters", "Waiters in all queues.", func(t *tally) float64 { return t.waiters })
	export("oldest_hold_seconds", "The age of the oldest hold.", func(t *tally) float64 { return t.oldestHold })
	export("longest_wait_seconds", "The longest wait that has not ended.", func(t *tally) float64 { return t.longestWait })
	export("blocked_names", "Names blocked by a guard that has outlived its lock.", func(t *tally) float64 { return t.blocked })
	export("table_rows", "Rows of sqllock_locks.", func(t *tally) float64 { return t.rows })
	export("table_bytes", "The server's estimate of the size of all sqllock's tables.", func(t *tally) float64 { return t.bytes })
	export("last_count_timestamp_seconds", "When the other gauges were last counted.", func(t *tally) float64 { return t.taken })
	return g
}

// refresh asks for a count now.
func (g *gauges) refresh() {
	select {
	case g.due <- struct{}{}:
	default:
	}
}

// keep counts when asked, and in between, since sweeps may be a day apart. It
// returns when ctx ends.
func (g *gauges) keep(ctx context.Context, site survey.Site, logger *slog.Logger) {
	for pause := countPause; ; {
		select {
		case <-ctx.Done():
			return
		case <-g.due:
		case <-time.After(pause):
		}
		start := time.Now()
		err := g.count(ctx, site)
		pause = countPause
		if err == nil {
			pause = max(countPause, 10*time.Since(start)) // a large table is counted less often
		} else if ctx.Err() == nil {
			logger.Warn("the locks were not counted", "error", err)
		}
	}
}

// count keeps the last tally if it fails.
func (g *gauges) count(ctx context.Context, site survey.Site) error {
	var t tally
	start := time.Now()
	err := site.Walk(ctx, "", func(n survey.Name) error {
		t.held += float64(len(n.Holders))
		t.waiters += float64(len(n.Waiters))
		if n.Blocked {
			t.blocked++
		}
		for _, h := range n.Holders {
			t.oldestHold = max(t.oldestHold, n.Now.Sub(h.AcquiredAt).Seconds())
		}
		for _, w := range n.Waiters {
			t.longestWait = max(t.longestWait, n.Now.Sub(w.Since).Seconds())
		}
		return nil
	})
	if err != nil {
		return err
	}
	var rows, bytes int64
	err = site.Do(ctx, func(ctx context.Context, conn *sql.Conn, d store.Dialect) (err error) {
		rows, bytes, err = d.(store.Inspector).Size(ctx, conn)
		return err
	})
	if err != nil {
		return err
	}
	t.rows, t.bytes, t.taken = float64(rows), float64(bytes), float64(start.UnixMicro())/1e6
	g.last.Store(&t)
	return nil
}
