package redis

import (
	"context"
	"sync/atomic"

	goredis "github.com/redis/go-redis/v9"

	"github.com/locks/locks/internal/batch"
)

// op is one operation of a script.
type op struct {
	script *script
	keys   []string
	id     string // the first argument
	args   []any  // the others

	master *goredis.Client // in a Cluster, the node that has the keys
	// taken is set by the flight that sends the op or by the caller that gives
	// it up, whichever is first.
	taken  atomic.Bool
	landed chan struct{} // the flight's; once it is closed, result is set
	result result
}

func newOp(s *script, keys []string, id string, args ...any) *op {
	return &op{script: s, keys: keys, id: id, args: args}
}

// result is what a caller learns of an op.
type result struct {
	reply
	err error
	// unanswered says that a copy was sent whose reply never came. That copy
	// may have run, or may still run.
	unanswered bool
	// untouched says that the op has not changed the server and never will.
	untouched bool
}

// await returns the result of a queued op, or the error of ctx. It reports
// whether a flight has taken the op.
func await(ctx context.Context, call *batch.Call[*op]) (r result, taken bool) {
	o := call.Item
	if call.Wait() == nil {
		select {
		case <-o.landed:
		case <-ctx.Done():
		}
		select {
		case <-o.landed:
			return o.result, true
		default:
		}
	}
	taken = o.taken.Swap(true)
	return result{err: ctx.Err(), unanswered: taken, untouched: !taken}, taken
}

// detached calls fn, and returns early if ctx ends: go-redis itself never
// interrupts a read for that. The caller must then leave fn's variables alone.
// fn does not get the deadline, which go-redis would report as a network error.
func detached(ctx context.Context, fn func(context.Context) error) error {
	inner, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- fn(inner) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
