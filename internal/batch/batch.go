// Package batch coalesces concurrent calls: those that arrive while one batch
// is in flight travel together in the next. A lone call never waits for
// company, and no goroutine outlives the work.
package batch

import (
	"context"
	"hash/maphash"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Call is one caller's item in a batch.
type Call[T any] struct {
	Key  string
	Item T

	ctx  context.Context
	done chan struct{}
	err  error
	// awake, if set, is told when a caller that was waiting has resumed. A caller
	// that leaves first sets it to gone.
	awake atomic.Pointer[sync.WaitGroup]
}

var gone = new(sync.WaitGroup)

// Wait returns once the call's batch has run, after which Item is the
// caller's again. If the caller's context ends first it returns that error,
// and the item may or may not be run; the caller must then leave it alone.
func (c *Call[T]) Wait() error {
	select {
	case <-c.done:
		return c.err
	case <-c.ctx.Done():
	}
	select {
	case <-c.done:
		return c.err
	default:
		return c.ctx.Err()
	}
}

// Coalescer runs batches on a fixed number of lanes. A key always takes the
// same lane, so calls with one key run in the order of their arrival.
type Coalescer[T any] struct {
	// Kind, if set before the first call, keeps different kinds of item in separate
	// batches. Callers that alternate between them then fall into step.
	Kind func(T) int
	// Alone, if set before the first call, gives an item a batch of its own.
	Alone func(T) bool
	// Overtake, if set before the first call, says how long a batch may hold up its
	// lane. Later batches then run beside it, without the keys that it has.
	Overtake func() time.Duration

	run   func([]*Call[T])
	size  int
	seed  maphash.Seed
	lanes []lane[T]
}

type lane[T any] struct {
	mu      sync.Mutex
	queue   []*Call[T]
	running bool
	stuck   map[string]bool // the keys of batches that have been overtaken
}

// New returns a Coalescer with one batch in flight on each lane, of at most
// size calls. run gets the calls sorted by key, leaves the slice as it is, and
// puts each result in its item. It must bound its own time: it belongs to no caller's context,
// since one caller's cancellation must not fail the others.
func New[T any](lanes, size int, run func([]*Call[T])) *Coalescer[T] {
	return &Coalescer[T]{run: run, size: size, seed: maphash.MakeSeed(), lanes: make([]lane[T], lanes)}
}

// Do queues the item and waits for it; see [Call.Wait].
func (c *Coalescer[T]) Do(ctx context.Context, key string, item T) error {
	call := newCall(ctx, key, item)
	call.awake.Store(nil)
	c.enqueue(c.lane(key), call)
	err := call.Wait()
	if awake := call.awake.Swap(gone); awake != nil {
		awake.Done()
	}
	return err
}

// DoInPlace is Do for an item whose batch is bound to end before ctx does, as
// when ctx has only a deadline and run keeps to it. If the lane is idle, the
// batch runs in the caller's goroutine. Do cannot: only closing its connection
// would free a cancelled caller from a statement.
func (c *Coalescer[T]) DoInPlace(ctx context.Context, key string, item T) error {
	l := c.lane(key)
	if err := ctx.Err(); err != nil {
		return err
	}
	if !l.enter(key) {
		return c.Do(ctx, key, item)
	}
	if c.runOn(l, []*Call[T]{{Key: key, Item: item}}) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.running = false
		c.resume(l)
	}
	return nil
}

// enter marks the lane as running, unless it is already, or a call with the key is stuck.
func (l *lane[T]) enter(key string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	idle := !l.running && !l.stuck[key]
	l.running = l.running || idle
	return idle
}

// Start queues the item. It is dropped if ctx ends before its batch starts.
func (c *Coalescer[T]) Start(ctx context.Context, key string, item T) *Call[T] {
	call := newCall(ctx, key, item)
	c.enqueue(c.lane(key), call)
	return call
}

// StartAll queues the items at once, so that they share as few batches as
// they can.
func (c *Coalescer[T]) StartAll(ctx context.Context, items []T, key func(T) string) []*Call[T] {
	calls := make([]*Call[T], len(items))
	byLane := make(map[*lane[T]][]*Call[T], len(c.lanes))
	for i, item := range items {
		calls[i] = newCall(ctx, key(item), item)
		l := c.lane(calls[i].Key)
		byLane[l] = append(byLane[l], calls[i])
	}
	for l, share := range byLane {
		c.enqueue(l, share...)
	}
	return calls
}

func newCall[T any](ctx context.Context, key string, item T) *Call[T] {
	call := &Call[T]{Key: key, Item: item, ctx: ctx, done: make(chan struct{})}
	call.awake.Store(gone) // only Do is sure to be waiting
	return call
}

func (c *Coalescer[T]) lane(key string) *lane[T] {
	return &c.lanes[maphash.String(c.seed, key)%uint64(len(c.lanes))]
}

func (c *Coalescer[T]) enqueue(l *lane[T], calls ...*Call[T]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue = append(l.queue, calls...)
	c.resume(l)
}

// resume makes sure that a lane with calls is running. The caller has l.mu.
func (c *Coalescer[T]) resume(l *lane[T]) {
	if !l.running && len(l.queue) > 0 {
		l.running = true
		go c.drain(l)
	}
}

// runOn runs a batch, and reports whether the lane is still its goroutine's.
func (c *Coalescer[T]) runOn(l *lane[T], calls []*Call[T]) bool {
	if c.Overtake == nil {
		c.run(calls)
		return true
	}
	marked := make(chan struct{})
	timer := time.AfterFunc(c.Overtake(), func() {
		l.mu.Lock()
		if l.stuck == nil {
			l.stuck = map[string]bool{}
		}
		for _, call := range calls {
			l.stuck[call.Key] = true
		}
		l.mu.Unlock()
		close(marked)
		c.drain(l)
	})
	c.run(calls)
	if timer.Stop() {
		return true
	}
	<-marked
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, call := range calls {
		delete(l.stuck, call.Key)
	}
	c.resume(l)
	return false
}

func (c *Coalescer[T]) drain(l *lane[T]) {
	var awake sync.WaitGroup
	for {
		calls := c.take(l)
		if len(calls) == 0 {
			return
		}
		slices.SortStableFunc(calls, func(a, b *Call[T]) int { return strings.Compare(a.Key, b.Key) })
		if !c.runOn(l, calls) {
			for _, call := range calls {
				close(call.done)
			}
			return
		}
		expected := l.length() + len(calls)
		for _, call := range calls {
			awake.Add(1)
			if !call.awake.CompareAndSwap(nil, &awake) {
				awake.Done()
			}
			close(call.done)
		}
		// Let the callers just woken queue their next call. Otherwise the first
		// of them would travel alone while the rest wait a whole round trip.
		awake.Wait()
		for range min(2*(len(calls)-1), maxYields) {
			runtime.Gosched()
			if l.length() >= expected {
				break
			}
		}
	}
}

// maxYields is worth some microseconds on an idle machine.
const maxYields = 64

func (l *lane[T]) length() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.queue)
}

// take returns the next batch, or marks the lane as stopped if there is none.
func (c *Coalescer[T]) take(l *lane[T]) []*Call[T] {
	size, kind := c.size, c.Kind
	alone := func(call *Call[T]) bool { return c.Alone != nil && c.Alone(call.Item) }
	l.mu.Lock()
	defer l.mu.Unlock()
	calls := make([]*Call[T], 0, min(size, len(l.queue)))
	var passed []*Call[T] // of the other kind, or behind such a call with their key
	for len(l.queue) > 0 && len(calls) < size && len(passed) < size && (len(calls) == 0 || !alone(calls[0])) {
		call := l.queue[0]
		l.queue[0], l.queue = nil, l.queue[1:]
		call.err = call.ctx.Err()
		switch {
		case call.err != nil:
			close(call.done)
		case l.stuck[call.Key], len(calls) > 0 && alone(call),
			kind != nil && len(calls) > 0 && kind(call.Item) != kind(calls[0].Item),
			slices.ContainsFunc(passed, func(p *Call[T]) bool { return p.Key == call.Key }):
			passed = append(passed, call)
		default:
			calls = append(calls, call)
		}
	}
	if len(passed) > 0 || len(l.queue) == 0 {
		l.queue = append(passed, l.queue...)
	}
	l.running = len(calls) > 0
	return calls
}
