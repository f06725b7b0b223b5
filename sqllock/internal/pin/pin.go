// Package pin pins connections of an application's pool, for the
// strategies whose locks live in a session of the server.
package pin

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/locks/locks/dialect"
	"github.com/locks/locks/internal/sqlconn"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

const (
	// Of a pool that has at least tableMinPool, the lock table keeps up to tableShare
	// connections for long: one for renewals, and one on which a waiter blocks.
	tableShare   = 2
	tableMinPool = 4

	// firstLimit bounds the first try at setting a session up. The connection may
	// have died in silence while it was idle.
	firstLimit = time.Second
)

// ErrFull is wrapped by Pin when every connection that it may pin holds a lock.
var ErrFull = errors.New("the pool has no connection to spare for another lock")

// spare is how many connections may be pinned, of a pool with the given limit.
// It leaves the lock table its share even if that is not in use, as it may be
// later, and one more for the application.
func spare(limit int) int {
	switch {
	case limit <= 0:
		return math.MaxInt
	case limit >= tableMinPool:
		return limit - tableShare - 1
	}
	return limit - 1
}

// Pool counts what all Lockers have pinned of one *sql.DB.
type Pool struct {
	db    *sql.DB
	conns *sqlconn.Pool
	// Shortage answers those who got ErrFull.
	Shortage Shortage

	mu      sync.Mutex
	pinned  int
	holding int           // those of the pinned that hold a lock
	changed chan struct{} // if not nil, closed at the next change of either
}

// PoolOf returns the Pool of db, which may be nil.
func PoolOf(db *sql.DB) *Pool {
	return sqlconn.PerDB(db, func(db *sql.DB) *Pool { return &Pool{db: db, conns: sqlconn.Apart(db, dialect.Explain)} })
}

// Conn is a pinned connection, for one goroutine at a time. It ends with Unpin.
type Conn struct {
	SQL     *sql.Conn
	Dialect store.Sessions

	conn    *sqlconn.Conn
	pool    *Pool
	holding bool
}

// Use is what a connection is pinned for.
type Use struct {
	Strategy store.Strategy
	Schema   string // empty unless the application has named one
	// Begin sends the first statements.
	Begin func(context.Context, *Conn) error
}

// Pin takes a connection and sets it up. It waits for the connection until
// wanted ends, while ctx bounds the statements.
func (p *Pool) Pin(ctx, wanted context.Context, use Use) (*Conn, error) {
	if p.db == nil {
		return nil, fmt.Errorf("%w: the *sql.DB is nil", driver.ErrInvalidArgument)
	}
	c, broke, err := p.try(ctx, wanted, firstLimit, use)
	if broke && wanted.Err() == nil {
		// After a failure, the next connection is one that has just answered.
		c, _, err = p.try(ctx, wanted, StatementLimit, use)
	}
	return c, err
}

func (p *Pool) try(ctx, wanted context.Context, limit time.Duration, use Use) (_ *Conn, broke bool, err error) {
	if err := p.reserve(wanted); err != nil {
		return nil, false, err
	}
	conn, err := p.conns.Get(wanted)
	if err != nil {
		p.change(-1, 0)
		return nil, false, err
	}
	c := &Conn{SQL: conn.SQL, conn: conn, pool: p}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if c.Dialect, err = c.Open(ctx, use.Strategy, use.Schema); err != nil {
		c.Unpin(true)
		return nil, conn.Broken(), err
	}
	if err = c.Run(ctx, func(ctx context.Context) error { return use.Begin(ctx, c) }); err != nil {
		broke = conn.Broken()
		c.Unpin(false)
		return nil, broke, err
	}
	return c, false, nil
}

// Open returns the dialect of a schema, which it checks the first time.
func (c *Conn) Open(ctx context.Context, strategy store.Strategy, schema string) (d store.Sessions, err error) {
	_, err = c.conn.Detect(ctx, func(ctx context.Context, conn *sql.Conn) (_ store.Dialect, err error) {
		d, err = dialect.OpenSessions(ctx, c.pool.db, conn, schema, strategy)
		return d, err
	})
	return d, err
}

// Blame is [sqlconn.Pool.Blame].
func (p *Pool) Blame(err error) error { return p.conns.Blame(err) }

// reserve waits only for connections that hold nothing, which are soon back.
func (p *Pool) reserve(ctx context.Context) error {
	for {
		limit := p.db.Stats().MaxOpenConnections
		if limit == 1 {
			return fmt.Errorf("%w: the lock would keep the pool's only connection; raise SetMaxOpenConns, or use Table", errors.ErrUnsupported)
		}
		p.mu.Lock()
		switch n := spare(limit); {
		case p.pinned < n:
			p.pinned++
			p.mu.Unlock()
			return nil
		case p.holding >= n:
			p.mu.Unlock()
			return fmt.Errorf("%w, as locks may keep %d of its %d; raise SetMaxOpenConns, or use Table", ErrFull, n, limit)
		case p.changed == nil:
			p.changed = make(chan struct{})
		}
		changed := p.changed
		p.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return dialect.Explain(ctx.Err())
		}
	}
}

func (p *Pool) change(pinned, holding int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pinned += pinned
	p.holding += holding
	if p.changed != nil {
		close(p.changed)
		p.changed = nil
	}
}

// Run calls fn, which sends statements, and closes the connection under it if
// ctx ends first.
func (c *Conn) Run(ctx context.Context, fn func(context.Context) error) error {
	return c.conn.Run(ctx, c.Dialect, func() error { return fn(ctx) })
}

// SetHolding says whether the connection holds a lock, and so may stay for long.
func (c *Conn) SetHolding(holding bool) {
	switch {
	case holding == c.holding:
	case holding:
		c.pool.change(0, 1)
	default:
		c.pool.change(0, -1)
		c.pool.Shortage.Ease()
	}
	c.holding = holding
}

// Unpin gives the connection back if it is clean, and otherwise closes it,
// which frees whatever it holds.
func (c *Conn) Unpin(clean bool) {
	c.SetHolding(false)
	if !clean {
		c.conn.Break()
	}
	c.conn.Put()
	c.pool.change(-1, 0)
}

// Space returns the name space of the locks that the pool holds in a schema.
func (p *Pool) Space(schema string, advisory bool) driver.Space {
	return driver.Space{DB: p.db, Schema: schema, Advisory: advisory}
}
