// Package worker is the client of the fault harness. It says all that it believes.
package worker

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/faults/internal/history"
)

// Client is a Locker whose grants go into a history.
type Client struct {
	ID       int
	Locker   *sqllock.Locker
	DB       *sql.DB // nil on Redis and ZooKeeper
	Postgres bool
	// StaleReads says that a replaced primary may answer. Then only what a guarded
	// transaction has read and written back counts.
	StaleReads bool
	Record     func(history.Event)

	grants atomic.Int64
}

// Say records an event of this client.
func (c *Client) Say(e history.Event) {
	e.Client = c.ID
	c.Record(e)
}

// Broke records a breach that the client has seen for itself.
func (c *Client) Broke(rule history.Rule, format string, args ...any) {
	c.Say(history.Event{Kind: history.Broke, Rule: rule, Note: fmt.Sprintf(format, args...)})
}

// Judge reports an error that a caller could not tell what to do with.
func (c *Client) Judge(err error) error {
	for _, known := range []error{nil, sqllock.ErrLocked, sqllock.ErrLost, sqllock.ErrUnavailable, context.Canceled, context.DeadlineExceeded} {
		if errors.Is(err, known) {
			return err
		}
	}
	c.Broke(history.KnownErrors, "%v", err)
	return err
}

// Call is one request for a lock.
type Call struct {
	Options []sqllock.Option
	Fixed   bool          // its lease is not renewed, so that losing it is in order
	Resumed bool          // see history.Event
	MinHold time.Duration // as given to WithMinHold
	Stall   func()        // holds up Acquire when it is first told that the name is busy

	client   *Client
	mode     history.Mode
	limit    int
	acquired func(token int64) // for a call that hands out no Lock
	from     time.Duration
	queued   atomic.Int64
	busy     chan struct{}
}

// Call begins a request, whose Options the caller passes to the Locker.
func (c *Client) Call(m history.Mode, opts ...sqllock.Option) *Call {
	switch m {
	case history.Reader:
		opts = append(opts, sqllock.Shared())
	case history.Permit:
		opts = append(opts, sqllock.WithLimit(history.Permits))
	}
	return &Call{Options: opts, client: c, mode: m, from: history.Now(), busy: make(chan struct{})}
}

// Busy is closed when the store has told Acquire that the name is busy.
func (call *Call) Busy() <-chan struct{} { return call.busy }

// noteQueue makes a call for a single name record when it was first told busy.
func (call *Call) noteQueue() {
	call.Options = append(call.Options, sqllock.WithObserver(func(_ context.Context, e sqllock.Event) {
		if e.Kind == sqllock.EventAcquired && call.acquired != nil {
			call.acquired(e.Token)
		}
		if e.Kind == sqllock.EventBusy && call.queued.CompareAndSwap(0, int64(history.Now())) {
			close(call.busy)
			if call.Stall != nil {
				call.Stall()
			}
		}
	}))
}

// Acquire makes the call with Locker.Acquire.
func (call *Call) Acquire(ctx context.Context, name string) (*Hold, error) {
	call.noteQueue()
	until := history.Now()
	deadline, limited := ctx.Deadline()
	until += time.Until(deadline)
	lock, err := call.client.Locker.Acquire(ctx, name, call.Options...)
	if err == nil {
		return call.Got(lock), nil
	}
	if queued := time.Duration(call.queued.Load()); queued != 0 && limited && errors.Is(err, context.DeadlineExceeded) {
		call.client.Say(history.Event{Kind: history.GaveUp, Name: name, Mode: call.mode, From: call.from, Queued: queued, At: until})
	}
	return nil, err
}

// Got records a grant of the call.
func (call *Call) Got(lock *sqllock.Lock) *Hold {
	h := call.Granted(lock.Name(), lock.Token())
	h.Lock = lock
	h.Holds()
	return h
}

// Granted is Got for a grant that has no Lock.
func (call *Call) Granted(name string, token int64) *Hold {
	c := call.client
	h := &Hold{call: call, grant: c.grants.Add(1), name: name, token: token}
	h.say(history.Event{
		Kind: history.Granted, Name: name, Mode: call.mode, Limit: call.limit, Token: token, Resumed: call.Resumed,
		From: call.from, Queued: time.Duration(call.queued.Load()), At: history.Now(),
	})
	return h
}

// Once runs fn for a tick, and records what became of it.
func (c *Client) Once(ctx context.Context, name string, tick time.Time, fn func(*Hold), opts ...sqllock.Option) (ran bool, err error) {
	call := c.Call(history.Exclusive, opts...)
	call.noteQueue()
	ran, err = c.Locker.Once(ctx, name, tick, func(_ context.Context, lock *sqllock.Lock) error {
		fn(call.Got(lock))
		return nil
	}, call.Options...)
	if ran && err == nil {
		c.Say(history.Event{Kind: history.Ticked, Name: name, Token: tick.UnixMicro(), From: call.from, At: history.Now()})
	}
	return ran, err
}
