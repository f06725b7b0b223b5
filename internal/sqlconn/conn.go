package sqlconn

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// Conn is a borrowed connection, for one goroutine at a time. It ends with Put.
type Conn struct {
	// SQL is for the statements of Run's function. Only the Pool closes it.
	SQL *sql.Conn

	pool      *Pool
	purpose   purpose
	borrowed  time.Time
	session   *store.Session // nil until a Killer has been asked
	broken    bool           // it must be closed
	unchained bool           // see store.Unchainer
	failed    bool           // and others may have failed with it
	orphan    *orphan
}

// orphan is a session of the server that may still run an abandoned statement.
type orphan struct {
	killer  store.Killer
	session store.Session
}

// Detector returns the dialect of a connection. It is called for every Do, so it
// should remember the answer.
type Detector func(context.Context, *sql.Conn) (store.Dialect, error)

// Do lends fn a connection through Run. It waits up to limit for one, and gives
// the statements as long again. Running out of that time is ErrUnavailable, and
// never looks like the end of ctx.
func (p *Pool) Do(ctx context.Context, limit time.Duration, detect Detector, fn func(context.Context, *sql.Conn, store.Dialect) error) error {
	return p.do(ctx, ordinary, limit, detect, fn)
}

// Urgent is Do for heartbeats. It goes ahead of every other waiter, and one of
// the share's connections is for it alone.
func (p *Pool) Urgent(ctx context.Context, limit time.Duration, detect Detector, fn func(context.Context, *sql.Conn, store.Dialect) error) error {
	return p.do(ctx, urgent, limit, detect, fn)
}

// Aside is Do for a chore, which leaves alone the connection that is kept for Urgent.
func (p *Pool) Aside(ctx context.Context, limit time.Duration, detect Detector, fn func(context.Context, *sql.Conn, store.Dialect) error) error {
	return p.do(ctx, spare, limit, detect, fn)
}

func (p *Pool) do(ctx context.Context, why purpose, limit time.Duration, detect Detector, fn func(context.Context, *sql.Conn, store.Dialect) error) error {
	within, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	c := p.ready(within, why)
	if c == nil {
		var err error
		if c, err = p.wait(within, why); errors.Is(err, ErrNoConnection) && ctx.Err() == nil {
			return p.Blame(ErrNoConnection)
		} else if err != nil {
			return err
		}
		within, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	defer c.Put()

	d, err := c.Detect(within, detect)
	start := time.Now()
	if err == nil {
		err = c.Run(within, d, func() error { return fn(within, c.SQL, d) })
	}
	if err == nil {
		p.took.Store(int64(time.Since(start)))
	} else if within.Err() != nil && ctx.Err() == nil {
		return fmt.Errorf("%w: no answer within %v", driver.ErrUnavailable, limit.Round(time.Millisecond))
	}
	return err
}

// besideLimit bounds the wait of Beside for a dial, or for a pool beneath db, and
// five times as much bounds its statements.
const besideLimit = time.Second

// Beside is Do for a caller that keeps a connection of db already, and so must not
// wait for the application's. It is ErrNoSpare if db has none free. d may be nil.
func (p *Pool) Beside(ctx context.Context, d store.Dialect, fn func(context.Context, *sql.Conn) error) error {
	if stats := p.db.Stats(); stats.MaxOpenConnections > 0 && stats.InUse >= stats.MaxOpenConnections {
		return ErrNoSpare
	}
	waiting, cancel := context.WithTimeout(ctx, besideLimit)
	defer cancel()
	c, err := p.Get(waiting)
	if err != nil {
		return ErrNoSpare
	}
	defer c.Put()
	ctx, cancel = context.WithTimeout(ctx, 5*besideLimit)
	defer cancel()
	return c.Run(ctx, d, func() error { return fn(ctx, c.SQL) })
}

// Detect is Run for the statements that find out the dialect.
func (c *Conn) Detect(ctx context.Context, detect Detector) (d store.Dialect, err error) {
	err = c.run(ctx, libpq{}, func() (err error) {
		d, err = detect(ctx, c.SQL)
		return err
	})
	return d, err
}

// Run calls fn, whose statements use ctx and c.SQL, and returns once ctx has
// ended. It classifies the error. If that is about the connection or the server,
// c is broken from then on, and the server is made to end what it still runs.
// Nothing is sent once the *sql.DB is closed.
func (c *Conn) Run(ctx context.Context, d store.Dialect, fn func() error) error {
	if err := c.pool.closed(); err != nil {
		c.broken = true
		return err
	}
	interrupter, _ := d.(store.Interrupter)
	killer, _ := d.(store.Killer)
	if unchainer, ok := d.(store.Unchainer); ok && !c.unchained {
		if err := c.run(ctx, interrupter, func() error { return unchainer.Unchain(ctx, c.SQL) }); err != nil {
			return err
		}
		c.unchained = true
	}
	if killer != nil && c.session == nil {
		if c.pool.killer.Load() == nil {
			first := killer
			c.pool.killer.Store(&first)
		}
		if err := c.run(ctx, interrupter, func() error { return c.identify(ctx, killer) }); c.broken {
			return err
		}
	}
	err := c.run(ctx, interrupter, fn)
	if c.failed && c.session != nil && c.session.ID != 0 {
		c.orphan = &orphan{killer, *c.session}
	}
	return err
}

func (c *Conn) run(ctx context.Context, interrupter store.Interrupter, fn func() error) error {
	if err := ctx.Err(); err != nil {
		return c.pool.explain(err)
	}
	err := c.pool.explain(bounded(ctx, c.SQL, interrupter, fn))
	// A server that is read-only counts too: the next connection may reach the primary.
	if err != nil && (ctx.Err() != nil || errors.Is(err, driver.ErrUnavailable) && !errors.Is(err, store.ErrConflict)) {
		c.broken, c.failed = true, true
	}
	return err
}

// bounded runs fn under an Interrupter, which may be nil.
func bounded(ctx context.Context, conn *sql.Conn, interrupter store.Interrupter, fn func() error) error {
	if interrupter == nil {
		return fn()
	}
	stop := interrupter.Interrupt(ctx, conn)
	err := fn()
	if !stop() {
		return ctx.Err()
	}
	return err
}

// Due reports whether the *sql.DB should have c back, to apply its lifetimes.
func (c *Conn) Due() bool { return time.Since(c.borrowed) > dueAfter }

// Broken reports whether Put will close c.
func (c *Conn) Broken() bool { return c.broken }

// Break has Put close c, whose session is not as the application left it. That
// frees whatever the session holds.
func (c *Conn) Break() { c.broken = true }

// Put gives c back, or closes it if it is broken.
func (c *Conn) Put() { c.pool.put(c) }
