package sqllock

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

// keepReleasing tries until the store answers, or the lease has done the job.
func (l *Locker) keepReleasing(ctx context.Context, p parting, err error) {
	start := time.Now()
	for delay := 10 * time.Millisecond; errors.Is(err, ErrUnavailable); delay = min(2*delay, time.Second) {
		if time.Since(start) > p.grant.Lease || !sleep(l.background.Done(), jitter(delay)) {
			if p.grant.Token != 0 {
				p.warn(ctx, "lock not released, and left to expire", p.grant.Name, err)
			}
			return
		}
		err = l.tryRelease(l.background, p, releaseLimit)
	}
}

// settle removes what a failed wait may have left under its ids: positions in
// queues, or grants whose reply never came.
func (l *Locker) settle(ctx context.Context, cfg *config, reqs []driver.Request) {
	done := make(chan struct{})
	l.chores.Add(len(reqs))
	l.chores.Go(func() {
		defer close(done)
		var wg sync.WaitGroup
		for _, req := range reqs {
			// The caller gets the error that ended its wait.
			wg.Go(func() { _ = l.giveBack(ctx, parting{reporter: cfg.reporter, grant: req.Grant(0)}, releaseLimit) })
		}
		wg.Wait()
	})
	sleep(done, settleWait)
}
