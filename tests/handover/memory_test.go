package handover_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

// hoarder says by how many bytes its heap grows with each lock that it holds.
var hoarder = role("hoarder", func(ctx context.Context, l *sqllock.Locker, o order) error {
	hold := func(prefix string, n int) error {
		var group errgroup.Group
		group.SetLimit(200)
		for i := range n {
			group.Go(func() error {
				_, err := l.TryAcquire(ctx, fmt.Sprint(prefix, i))
				return err
			})
		}
		return group.Wait()
	}
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // which empties each sync.Pool
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	if err := hold("warm:", 1000); err != nil {
		return err
	}
	before := heap()
	err := hold("order:", o.Calls)
	// The runtime may keep an attempt's stopped timer, and its context, until it was due.
	each := (heap() - before) / int64(o.Calls)
	for start := time.Now(); each > kilobyte && time.Since(start) < 20*time.Second; time.Sleep(500 * time.Millisecond) {
		each = (heap() - before) / int64(o.Calls)
	}
	fmt.Println(each)
	return err
})

const kilobyte = 1024

func TestHeldLockTakesAtMostAKilobyte(t *testing.T) {
	kit.Slow(t)
	t.Parallel()
	p := hoarder.Start(t, order{Store: targets.Postgres.Fresh(t), Calls: 10_000})
	bytes := number(t, p)
	t.Logf("%d bytes", bytes)
	check.Equal(t, fmt.Sprint(bytes, " bytes are within 1 KB"), bytes <= kilobyte, true)
}
