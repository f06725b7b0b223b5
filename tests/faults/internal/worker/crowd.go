package worker

import (
	"context"
	"fmt"
	"sync"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/faults/internal/history"
)

// crowd loads the client's Locker for a lease and a half: 300 calls ask for 200
// permits, and 100 more wait for a name each. None counts as contended.
func (p *process) crowd(ctx context.Context) {
	const permits, waits = 200, 100
	ctx, cancel := context.WithTimeout(ctx, p.Lease*3/2)
	defer cancel()
	names := Family{fmt.Sprint("crowd", p.ID, "-"), waits}.Names()
	set, err := p.Locker.AcquireAll(ctx, names)
	if p.Judge(err) != nil {
		return
	}
	var calls sync.WaitGroup
	hold := func(call *Call, name string) {
		calls.Go(func() {
			lock, err := p.Locker.Acquire(ctx, name, call.Options...)
			if p.Judge(err) == nil {
				h := call.Got(lock)
				<-ctx.Done()
				h.Holds()
				_ = p.Judge(h.Release(ctx))
			}
		})
	}
	for _, name := range names {
		hold(p.Call(history.Exclusive), name)
	}
	for range permits + waits {
		call := p.Call(history.Permit)
		call.Options, call.limit = []sqllock.Option{sqllock.WithLimit(permits)}, permits
		hold(call, "crowd")
	}
	calls.Wait()
	_ = p.Judge(set.Release(ctx))
}

// FillPool takes every connection that the pool gives, n at most, until ctx ends.
func (c *Client) FillPool(ctx context.Context, n int) {
	var hogs sync.WaitGroup
	for range n {
		hogs.Go(func() {
			if conn, err := c.DB.Conn(ctx); err == nil {
				<-ctx.Done()
				_ = conn.Close()
			}
		})
	}
	hogs.Wait()
}
