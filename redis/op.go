package redis

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	goredis "github.com/redis/go-redis/v9"

	"github.com/locks/locks/internal/batch"
)

// op is one run of a script.
type op struct {
	script *script
	keys   []string
	id     countedID // ARGV[1]
	args   []any     // the rest of ARGV

	master *goredis.Client // in a Cluster, the node that has the keys
	// taken is set by the flight that sends the op or by the caller that gives
	// it up, whichever is first.
	taken  atomic.Bool
	landed chan struct{} // the flight's; once it is closed, result is set
	result result
}

func newOp(s *script, keys []string, id string, args ...any) *op {
	return &op{script: s, keys: keys, id: countedID{text: id}, args: args}
}

// countedID counts how often it is written to a connection, which is the only
// sign that go-redis has sent a command twice, or not at all.
type countedID struct {
	text   string
	writes atomic.Int32
}

func (c *countedID) MarshalBinary() ([]byte, error) {
	c.writes.Add(1)
	return []byte(c.text), nil
}

// String is for hooks that log or trace commands.
func (c *countedID) String() string { return c.text }

// command calls the script by its hash or, with full, by its source.
func (o *op) command(ctx context.Context, full bool) *goredis.Cmd {
	args := make([]any, 0, 4+len(o.keys)+len(o.args))
	if full {
		args = append(args, "eval", o.script.source, len(o.keys))
	} else {
		args = append(args, "evalsha", o.script.hash, len(o.keys))
	}
	for _, key := range o.keys {
		args = append(args, key)
	}
	cmd := goredis.NewCmd(ctx, append(append(args, &o.id), o.args...)...)
	cmd.SetFirstKeyPos(3)
	return cmd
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

// reply is what every script returns: one or two integers, then perhaps a text.
type reply struct {
	first, second int64
	text          string
}

func parseReply(value any) (r reply, err error) {
	var ok bool
	switch v := value.(type) {
	case int64:
		r.first, ok = v, true
	case []any:
		if len(v) >= 2 {
			r.first, ok = v[0].(int64)
			r.second, _ = v[1].(int64)
			r.text, _ = v[len(v)-1].(string)
		}
	}
	if !ok {
		return r, fmt.Errorf("a Redis script gave the unexpected reply %v", value)
	}
	return r, nil
}

// record takes the outcome of one of the op's commands.
func (o *op) record(cmd *goredis.Cmd) {
	value, err := cmd.Result()
	copies, r := o.id.writes.Swap(0), &o.result
	_, refused := errors.AsType[goredis.Error](err)
	if err == nil || refused {
		copies--
	}
	r.unanswered = r.unanswered || copies > 0
	r.untouched = err != nil && !r.unanswered // no script fails after a write
	if r.err = err; err == nil {
		r.reply, r.err = parseReply(value)
	}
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
