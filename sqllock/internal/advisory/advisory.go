// Package advisory is the advisory lock strategy. The locks of one pool that
// have one lease share a connection, whatever their schema, and their calls travel in batches.
//
// Whatever ends that connection frees all of its locks. So nothing on it ever
// waits or runs under a caller's context, and it is not closed while a holder
// may still rely on it. The server would grant a session its own key again, so
// no key is asked for twice.
package advisory

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/locks/locks/internal/sqlconn"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/sqllock/internal/pin"
)

// Config is what may differ between the drivers of one pool.
type Config struct {
	MaxLocks      int
	SessionPooler bool // the application vouches for its pooler
}

// Driver is one schema of a backend.
type Driver struct {
	*backend
	schema string // empty unless the application has named one
}

// backend is one user of a pool's hub. Its schemas share its limit.
type backend struct {
	Config
	hub      *hub
	drivers  sync.Map // schema to *Driver
	holds    int      // guarded by hub.mu
	shortage pin.Shortage
}

// hub is what the drivers of one pool share.
type hub struct {
	pool   *pin.Pool
	direct atomic.Bool // the pool has been seen not to end at a pooler

	mu      sync.Mutex
	conns   map[connKey]*sharedConn   // those that take new locks
	holds   map[string]*hold          // by id
	schemas map[string]store.Sessions // those that have been checked
	// lingering has a channel for each idle connection that is about to close.
	lingering map[chan struct{}]struct{}
}

type connKey struct {
	lease         time.Duration
	sessionPooler bool
}

// hold is a key that a connection holds for one id, or is just asking for. Its
// mutable fields are guarded by hub.mu.
type hold struct {
	driver   *Driver
	conn     *sharedConn
	id, name string
	key      store.Key // set when its take is planned
	token    int64     // zero until it is granted
	released bool      // Release has been called
}

var (
	errCap = errors.New("the limit of advisory locks is reached")
	// errConnFailed is for a call that was never sent, and can take a new connection.
	errConnFailed = errors.New("the connection failed earlier")
)

// New returns a driver on db, which may be nil.
func New(db *sql.DB, config Config) driver.Driver {
	create := func(db *sql.DB) *hub {
		return &hub{
			pool: pin.PoolOf(db), conns: map[connKey]*sharedConn{}, holds: map[string]*hold{},
			schemas: map[string]store.Sessions{}, lingering: map[chan struct{}]struct{}{},
		}
	}
	b := &backend{Config: config, hub: sqlconn.PerDB(db, create)}
	return b.InSchema("")
}

// InSchema implements driver.Scoper.
func (b *backend) InSchema(name string) driver.Driver {
	d, _ := b.drivers.LoadOrStore(name, &Driver{backend: b, schema: name})
	return d.(*Driver)
}

// key returns the key of a name. The caller has hub.mu, and the schema has been checked.
func (d *Driver) key(name string) store.Key { return d.hub.schemas[d.schema].Key(name, d.schema != "") }

// Space implements driver.Pooled.
func (d *Driver) Space() driver.Space { return d.hub.pool.Space(d.schema, true) }

// Acquire implements driver.Driver.
func (d *Driver) Acquire(ctx context.Context, req driver.Request) (driver.Grant, error) {
	if d.MaxLocks < 1 {
		return driver.Grant{}, fmt.Errorf("%w: MaxAdvisoryLocks is %d, and must be at least 1", driver.ErrInvalidArgument, d.MaxLocks)
	}
	if err := pin.Exclusive(req); err != nil {
		return driver.Grant{}, err
	}
	for {
		o := d.ask(ctx, req)
		if o == nil {
			return driver.Grant{}, new(driver.Busy)
		}
		switch err := o.wait(ctx); {
		case err == nil:
			return pin.Grant(req, o.lease, o.token), nil
		case errors.Is(err, errConnFailed):
		case errors.Is(err, pin.ErrFull):
			return driver.Grant{}, d.hub.pool.Shortage.Answer(req, err)
		case errors.Is(err, errCap):
			return driver.Grant{}, d.shortage.Answer(req, fmt.Errorf("%w (%d); release some, raise MaxAdvisoryLocks, or use Table", err, d.MaxLocks))
		case ctx.Err() != nil:
			return driver.Grant{}, d.hub.pool.Blame(err)
		default:
			return driver.Grant{}, err
		}
	}
}

// ask queues an attempt, or returns nil if the name is held through this pool.
func (d *Driver) ask(ctx context.Context, req driver.Request) *op {
	h := d.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	if held := h.holds[req.ID]; held != nil && held.conn.failure != nil {
		h.release(held) // the caller never had that grant
	}
	if h.schemas[d.schema] != nil && h.heldByAnother(d.key(req.Name), req.ID) {
		return nil
	}
	which := connKey{req.Lease, d.SessionPooler}
	if h.conns[which] == nil {
		h.conns[which] = newSharedConn(h, which)
	}
	c := h.conns[which]
	return c.queue(&op{kind: take, ctx: ctx, hold: &hold{driver: d, conn: c, id: req.ID, name: req.Name}})
}

// heldByAnother reports whether the pool holds key for some other id. The caller has h.mu.
func (h *hub) heldByAnother(key store.Key, id string) bool {
	for _, c := range h.conns {
		if held := c.holds[key]; held != nil && held.token != 0 && !held.released && held.id != id {
			return true
		}
	}
	return false
}

// Renew implements driver.Driver. One statement serves all locks of a connection.
func (d *Driver) Renew(ctx context.Context, grants []driver.Grant) []error {
	h := d.hub
	ops, beats := make([]*op, len(grants)), map[*sharedConn]*op{}
	h.mu.Lock()
	for i, g := range grants {
		if held := h.holds[g.ID]; held != nil && held.token != 0 {
			if beats[held.conn] == nil {
				beats[held.conn] = held.conn.queue(&op{kind: beat})
			}
			ops[i] = beats[held.conn]
		}
	}
	h.mu.Unlock()

	errs := make([]error, len(grants))
	for i, o := range ops {
		errs[i] = driver.ErrLost
		if o != nil {
			errs[i] = o.wait(ctx)
		}
	}
	return errs
}

// Release implements driver.Driver.
func (d *Driver) Release(ctx context.Context, g driver.Grant) error {
	h := d.hub
	d.shortage.Forget(g.ID)
	h.pool.Shortage.Forget(g.ID)
	h.mu.Lock()
	held := h.holds[g.ID]
	if held == nil {
		h.mu.Unlock()
		return nil
	}
	o := h.release(held)
	h.mu.Unlock()

	ctx, cancel := pin.ReleaseContext(ctx, g)
	defer cancel()
	err := o.wait(ctx)
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		held.conn.giveUp(err)
	}
	return err
}

// Close implements driver.Closer. It waits for idle connections to go back, and
// leaves those that other Lockers are using.
func (d *Driver) Close(ctx context.Context) error {
	d.hub.mu.Lock()
	lingering := maps.Clone(d.hub.lingering)
	d.hub.mu.Unlock()
	for over := range lingering {
		select {
		case <-over:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// release queues the unlock of held. The caller has h.mu.
func (h *hub) release(held *hold) *op {
	held.released = true
	delete(h.holds, held.id)
	return held.conn.queue(&op{kind: free, hold: held})
}
