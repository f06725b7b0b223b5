// Package rowlock is the row lock strategy: each grant is an open transaction, on
// a connection of its own, that has locked the name's row of sqllock_rows.
//
// Closing that connection frees the lock. So no statement runs under a caller's
// context, and a connection that has held a lock is closed only by Release:
// a heartbeat that is merely late must not let another in before the holder
// has been told.
package rowlock

import (
	"context"
	"database/sql"
	"errors"
	"sync"

	"github.com/locks/locks/dialect"
	"github.com/locks/locks/internal/sqlconn"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/sqllock/internal/pin"
)

// Driver serves every Locker on one schema of one pool.
type Driver struct {
	*holds
	schema string // empty unless the application has named one
}

// holds is what the drivers of one pool share.
type holds struct {
	pool    *pin.Pool
	drivers sync.Map // schema to *Driver

	mu   sync.Mutex
	byID map[string]*hold
}

// For returns the driver of db, which may be nil.
func For(db *sql.DB) driver.Driver {
	return sqlconn.PerDB(db, func(db *sql.DB) *holds { return &holds{pool: pin.PoolOf(db), byID: map[string]*hold{}} }).InSchema("")
}

// InSchema implements driver.Scoper.
func (all *holds) InSchema(name string) driver.Driver {
	d, _ := all.drivers.LoadOrStore(name, &Driver{all, name})
	return d.(*Driver)
}

// Space implements driver.Pooled.
func (d *Driver) Space() driver.Space { return d.pool.Space(d.schema, false) }

// Acquire implements driver.Driver.
func (d *Driver) Acquire(ctx context.Context, req driver.Request) (driver.Grant, error) {
	if err := pin.Exclusive(req); err != nil {
		return driver.Grant{}, err
	}
	d.mu.Lock()
	h := d.byID[req.ID]
	if h == nil {
		h = newHold(d.schema, req.Name)
		d.byID[req.ID] = h
	}
	d.mu.Unlock()

	var grant driver.Grant
	finished, err := h.do(ctx, func() (err error) {
		grant, err = h.attempt(ctx, d.pool, req)
		return err
	})
	switch {
	case !finished: // Release will follow
		return driver.Grant{}, d.pool.Blame(err)
	case err == nil:
		return grant, nil
	}
	if h := d.remove(req.ID); h != nil {
		h.hangUp()
	}
	switch {
	case !errors.Is(err, pin.ErrFull):
		return driver.Grant{}, dialect.Explain(err)
	case d.has(req.Name):
		return driver.Grant{}, new(driver.Busy)
	}
	return driver.Grant{}, d.pool.Shortage.Answer(req, err)
}

// has reports whether a connection of this pool holds name.
func (d *Driver) has(name string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, h := range d.byID {
		if h.schema == d.schema && h.name == name && h.held.Load() {
			return true
		}
	}
	return false
}

func (d *Driver) remove(id string) *hold {
	d.mu.Lock()
	defer d.mu.Unlock()
	h := d.byID[id]
	delete(d.byID, id)
	return h
}

// Renew implements driver.Driver.
func (d *Driver) Renew(ctx context.Context, grants []driver.Grant) []error {
	errs := make([]error, len(grants))
	var wg sync.WaitGroup
	for i, g := range grants {
		d.mu.Lock()
		h := d.byID[g.ID]
		d.mu.Unlock()
		errs[i] = driver.ErrLost
		if h != nil {
			wg.Go(func() { _, errs[i] = h.do(ctx, h.beat) })
		}
	}
	wg.Wait()
	return errs
}

// Release implements driver.Driver.
func (d *Driver) Release(ctx context.Context, g driver.Grant) error {
	d.pool.Shortage.Forget(g.ID)
	h := d.remove(g.ID)
	if h == nil {
		return nil
	}
	ctx, cancel := pin.ReleaseContext(ctx, g)
	defer cancel()
	defer h.hangUp() // ends the statement that keeps it waiting, if any
	done := make(chan error, 1)
	go func() {
		h.turn <- struct{}{}
		defer func() { <-h.turn }()
		done <- h.end()
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return dialect.Explain(ctx.Err())
	}
}
