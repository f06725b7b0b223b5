package advisory

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/locks/locks/dialect"
	"github.com/locks/locks/internal/batch"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/sqllock/internal/pin"
)

const (
	maxBatch    = 250
	lingerLimit = 5 * time.Millisecond
)

// sharedConn is the life of one connection: from the first call with its lease until
// it has no hold and no call.
type sharedConn struct {
	hub    *hub
	key    connKey
	life   context.Context // of its statements
	hangUp context.CancelFunc
	ops    *batch.Coalescer[*op]

	// These belong to the running batch.
	pin     *pin.Conn
	session store.AdvisorySession

	// These are guarded by hub.mu.
	holds   map[store.Key]*hold
	pending int           // ops that are queued or running
	failure error         // why nothing more is sent, if so
	called  chan struct{} // ends a linger; only the running batch replaces it
}

type opKind int

const (
	take opKind = iota
	free
	beat
)

// op is one operation on a connection.
type op struct {
	kind opKind
	hold *hold           // nil for a beat
	ctx  context.Context // of a take, which is not sent once that has ended

	done  chan struct{} // closed when what follows is set
	err   error
	token int64
	lease time.Duration
}

func (o *op) wait(ctx context.Context) error {
	select {
	case <-o.done:
	case <-ctx.Done():
	}
	select {
	case <-o.done:
		return o.err
	default:
		return dialect.Explain(ctx.Err())
	}
}

func newSharedConn(h *hub, key connKey) *sharedConn {
	c := &sharedConn{hub: h, key: key, holds: map[store.Key]*hold{}}
	c.life, c.hangUp = context.WithCancel(context.Background())
	c.ops = batch.New(1, maxBatch, c.run)
	return c
}

// queue has o run after the ops before it, even if its caller leaves. The
// caller has hub.mu.
func (c *sharedConn) queue(o *op) *op {
	o.done = make(chan struct{})
	c.pending++
	select {
	case c.called <- struct{}{}:
	default:
	}
	c.ops.Start(context.Background(), "", o)
	return o
}

func (c *sharedConn) run(calls []*batch.Call[*op]) {
	ops := make([]*op, len(calls))
	for i, call := range calls {
		ops[i] = call.Item
	}
	if ready := c.connect(ops); len(ready) > 0 {
		c.exchange(c.locate(ready))
	}

	// A lone Release finds the pool whole again when it returns. A crowd is
	// likely to be back at once, and is spared setting the session up again.
	crowd := len(ops) > 1 && c.pin != nil
	var lingering chan struct{}
	c.hub.mu.Lock()
	c.pending -= len(ops)
	holding := len(c.holds) > 0
	if crowd && c.idle() {
		lingering = make(chan struct{})
		c.hub.lingering[lingering] = struct{}{}
		c.called = make(chan struct{}, 1)
	}
	c.hub.mu.Unlock()

	if c.pin != nil {
		c.pin.SetHolding(holding)
	}
	if lingering == nil {
		c.closeIfIdle()
	}
	for _, o := range ops {
		close(o.done)
	}
	if lingering != nil {
		c.linger(lingering)
	}
}

// idle reports whether the connection has no hold and no call. The caller has hub.mu.
func (c *sharedConn) idle() bool { return len(c.holds) == 0 && c.pending == 0 }

// linger waits briefly for another call, and closes over when it has decided.
func (c *sharedConn) linger(over chan struct{}) {
	select {
	case <-c.called:
	case <-time.After(lingerLimit):
	}
	c.closeIfIdle()
	c.hub.mu.Lock()
	defer c.hub.mu.Unlock()
	delete(c.hub.lingering, over)
	close(over)
}

// connect makes sure of a pinned connection, and returns the ops that it has not
// failed. Without one there are only takes. What is wrong with one schema fails
// no other's.
func (c *sharedConn) connect(ops []*op) []*op {
	for c.pin == nil && len(ops) > 0 {
		schema := ops[0].hold.driver.schema
		if err := c.open(ops, schema); err != nil {
			ops = reject(ops, err, func(o *op) bool { return o.hold.driver.schema == schema || errors.Is(err, driver.ErrUnavailable) })
		}
	}
	return ops
}

// reject gives err to the ops that match, and returns the others.
func reject(ops []*op, err error, match func(*op) bool) (rest []*op) {
	for _, o := range ops {
		if match(o) {
			o.err = err
		} else {
			rest = append(rest, o)
		}
	}
	return rest
}

// locate checks the schemas that are in use for the first time, and returns the
// ops that it has not failed.
func (c *sharedConn) locate(ops []*op) []*op {
	for {
		c.hub.mu.Lock()
		i := slices.IndexFunc(ops, func(o *op) bool { return o.kind == take && c.hub.schemas[o.hold.driver.schema] == nil })
		failed := c.failure != nil
		c.hub.mu.Unlock()
		if i < 0 || failed {
			return ops
		}
		d := ops[i].hold.driver
		ctx, cancel := context.WithTimeout(c.life, max(pin.StatementLimit, c.session.Lease()))
		opened, err := c.pin.Open(ctx, store.AdvisoryLocks, d.schema)
		cancel()
		if err != nil {
			ops = reject(ops, err, func(o *op) bool { return o.kind == take && o.hold.driver == d })
			continue
		}
		c.hub.mu.Lock()
		c.hub.schemas[d.schema] = opened
		c.hub.mu.Unlock()
	}
}

// open pins a connection for some takes.
func (c *sharedConn) open(ops []*op, schema string) (err error) {
	ctx, cancel := context.WithTimeout(c.life, pin.StatementLimit)
	defer cancel()
	wanted, abandon := context.WithCancel(ctx)
	defer abandon()
	go func() {
		// Later calls must not queue for long behind what nobody waits for.
		for _, o := range ops {
			select {
			case <-o.ctx.Done():
			case <-ctx.Done():
			}
		}
		abandon()
		select {
		case <-time.After(pin.AbandonGrace):
			cancel()
		case <-ctx.Done():
		}
	}()
	c.pin, err = c.hub.pool.Pin(ctx, wanted, pin.Use{Strategy: store.AdvisoryLocks, Schema: schema, Begin: c.begin})
	return err
}

func (c *sharedConn) begin(ctx context.Context, conn *pin.Conn) (err error) {
	if !c.key.sessionPooler && !c.hub.direct.Load() {
		if err := conn.Dialect.RefusePooler(ctx, conn.SQL); err != nil {
			return err
		}
		c.hub.direct.Store(true)
	}
	c.session, err = conn.Dialect.BeginAdvisory(ctx, conn.SQL, c.key.lease)
	return err
}

func (c *sharedConn) closeIfIdle() {
	c.hub.mu.Lock()
	idle, clean := c.idle(), c.failure == nil
	if idle {
		c.retire()
	}
	c.hub.mu.Unlock()
	if !idle {
		return
	}
	defer c.hangUp()
	if c.pin != nil {
		// A caller may be waiting, and losing the connection costs less.
		ctx, cancel := context.WithTimeout(c.life, time.Second)
		defer cancel()
		c.pin.Unpin(clean && c.pin.Run(ctx, c.session.End) == nil)
	}
}

// retire sends later locks to a new connection. The caller has hub.mu.
func (c *sharedConn) retire() {
	if c.hub.conns[c.key] == c {
		delete(c.hub.conns, c.key)
	}
}

// fail loses every lock of the connection. The connection stays until they are all
// released, or the server finds it idle. The caller has hub.mu.
func (c *sharedConn) fail(cause error) {
	if c.failure == nil {
		c.failure = cause
	}
	c.retire()
}

// giveUp ends a statement that is taking too long, unless someone still has a
// use for the connection.
func (c *sharedConn) giveUp(cause error) {
	c.hub.mu.Lock()
	defer c.hub.mu.Unlock()
	for _, held := range c.holds {
		if !held.released {
			return
		}
	}
	c.fail(cause)
	c.hangUp()
}
