package sqlconn

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"
)

// A *sql.DB applies its lifetimes only to a connection that it gets back, and
// does not say what they are. So none is kept from it for much longer than dueAfter.
const (
	dueAfter  = 700 * time.Millisecond
	tendEvery = 400 * time.Millisecond
)

// keeping is the state of the connection that is kept for Urgent. Pool.mu guards it.
type keeping struct {
	users    int
	kept     *Conn     // nil while it is lent
	borrowed time.Time // when db last gave a connection
	wanted   bool      // a request is to fetch another, though nobody waits
	tending  bool      // tend will run
	idles    bool      // db has been seen to keep idle connections
}

// Retain has a roomy share keep the next connection that it uses until the
// matching Release, so that neither a busy application nor a full server can
// starve Urgent. A small pool keeps none, lest it starve the application.
func (p *Pool) Retain() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.users++
	if !p.tending && p.db != nil {
		p.tending = true
		time.AfterFunc(tendEvery, p.tend)
	}
}

// Release undoes one Retain.
func (p *Pool) Release() {
	var unused *Conn
	p.mu.Lock()
	p.users--
	if p.users == 0 {
		unused, p.kept, p.wanted = p.kept, nil, false
	}
	p.mu.Unlock()
	p.giveBack(unused)
}

// lacksKept reports whether the next connection is to be kept. The caller has p.mu.
func (p *Pool) lacksKept() bool { return p.users > 0 && p.kept == nil && p.lent[urgent] == 0 }

// keep takes c if there is no kept connection, or in place of one that is due.
// It returns the connection that is left over. The caller has p.mu.
func (p *Pool) keep(c *Conn) *Conn {
	if p.lacksKept() || p.kept != nil && p.kept.Due() && !c.Due() {
		c, p.kept = p.kept, c
	}
	return c
}

// takeKept returns the kept connection, or nil. An ordinary caller may have it
// while no other is at work: so a lone one needs no second connection, and a
// release gets through when db has none to give. The caller has p.mu.
func (p *Pool) takeKept(why purpose) *Conn {
	c := p.kept
	if c == nil || why == spare || why == ordinary && (p.lent[ordinary] > 0 || p.room() == 0) {
		return nil
	}
	p.kept, c.purpose = nil, why
	p.lent[why]++
	return c
}

// lendKept gives the kept connection to the first waiter that may have it. The caller has p.mu.
func (p *Pool) lendKept() {
	if i := slices.IndexFunc(p.waiters, func(w *waiter) bool { return w.purpose != spare }); i >= 0 {
		if c := p.takeKept(p.waiters[i].purpose); c != nil {
			p.answer(i, c)
		}
	}
}

// tend replaces a kept connection that is due. Where the application might take
// it, or db close it, the old one goes back only once the new one has come.
func (p *Pool) tend() {
	var old *Conn
	p.mu.Lock()
	if p.tending = p.users > 0; p.tending {
		time.AfterFunc(tendEvery, p.tend)
		closed := p.closed() != nil
		p.wanted = !closed && p.Roomy() && time.Since(p.borrowed) > dueAfter
		if quiet := p.stats().InUse == p.out; closed || !p.Roomy() || p.wanted && quiet && p.idles {
			old, p.kept = p.kept, nil
		}
		if old == nil {
			p.ask()
		}
	}
	p.mu.Unlock()
	p.giveBack(old)
}

// stats is those of db. The caller has p.mu.
func (p *Pool) stats() sql.DBStats {
	stats := p.db.Stats()
	p.idles = p.idles || stats.Idle > 0
	return stats
}

// ended is a context with which db gives no connection, but says first if it is closed.
var ended = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// closed returns an error once db is closed, which leaves borrowed connections open.
func (p *Pool) closed() error {
	if _, err := p.db.Conn(ended); !errors.Is(err, context.Canceled) {
		return fmt.Errorf("%w: %w", ErrDial, err)
	}
	return nil
}
