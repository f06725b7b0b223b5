package sqlconn

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	// overdue is the age at which a request no longer stands for a waiter, since
	// it may have gone into an outage that a new one would miss.
	overdue = 500 * time.Millisecond
	// maxOverdue is how many requests there may be beyond one for each waiter.
	maxOverdue = 2
	maxOrphans = 64
)

// request is a goroutine that asks db for one connection. Each of its two
// steps ends within the Pool's dialLimit.
type request struct {
	start  time.Time
	checks bool // it delivers only a connection that answers
}

// ask makes sure of a request for each waiter that could be served, or of one for
// all of them while the connections are in doubt. The caller has p.mu.
func (p *Pool) ask() {
	p.lendKept()
	first := p.urgentWaiters()
	wanted, ctx := first+min(len(p.waiters)-first, p.room()), context.Background()
	most := wanted + maxOverdue
	switch {
	case wanted > 0:
		ctx = p.waiters[len(p.waiters)-1].ctx
	case p.wanted:
		wanted, most = 1, 1
	}
	if p.doubt {
		wanted = min(wanted, 1)
	}
	for p.promising() < wanted && len(p.requests) < most && p.out+len(p.requests) < p.limit {
		p.start(ctx)
	}
}

// promising counts the requests that should soon have a connection that works.
func (p *Pool) promising() (n int) {
	for _, r := range p.requests {
		if time.Since(r.start) < overdue && (r.checks || !p.doubt) {
			n++
		}
	}
	return n
}

// suspect follows the failure of a connection. It looks for one that answers
// without waiting for a caller, if a heartbeat will need it or the server has
// statements to end. The caller has p.mu.
func (p *Pool) suspect(o *orphan) {
	p.doubt = true
	if o != nil && len(p.orphans) < maxOrphans {
		p.orphans = append(p.orphans, *o)
	}
	if c := p.takeKept(urgent); c != nil {
		go func() {
			defer c.Put()
			// It may be the only one to be had, so it gets far longer than an idle one.
			ctx, cancel := context.WithTimeout(context.Background(), 4*p.patience())
			defer cancel()
			c.broken = ping(ctx, c.SQL) != nil || p.endOrphans(ctx, c) != nil
		}()
	}
	if (p.users > 0 || len(p.orphans) > 0) && p.promising() == 0 && p.out+len(p.requests) < p.limit {
		p.start(context.Background())
	}
}

// start begins a request. The values of ctx reach a connect hook. The caller has p.mu.
func (p *Pool) start(ctx context.Context) {
	stats := p.stats()
	if len(p.requests) == 0 {
		p.queued = stats.MaxOpenConnections > 0 && stats.InUse >= stats.MaxOpenConnections
	}
	// A kept connection that works must not make way for one that has died while idle.
	r := &request{start: time.Now(), checks: p.doubt || p.wanted && p.kept != nil}
	p.requests = append(p.requests, r)
	limit, reuse := p.dialLimit, stats.Idle > 0 && !r.checks
	if reuse {
		limit = 2 * p.patience() // for the SQL driver's ping, or for introduce
	}
	go func() {
		c := &Conn{pool: p}
		for _, step := range []func(context.Context, *request, *Conn) error{p.fetch, p.introduce} {
			ctx, cancel := cancelAfter(context.WithoutCancel(ctx), limit)
			err := step(ctx, r, c)
			late := ctx.Err() != nil
			if cancel(); err != nil {
				p.fail(r, err, late, late && reuse)
				return
			}
		}
		c.borrowed = time.Now()
		p.deliver(r, c)
	}()
}

// cancelAfter is context.WithTimeout without the deadline, which would reach the
// dialer and be reported as a fault of the network.
func cancelAfter(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(d, cancel)
	return ctx, func() {
		timer.Stop()
		cancel()
	}
}

func (p *Pool) fetch(ctx context.Context, r *request, c *Conn) (err error) {
	if !r.checks {
		c.SQL, err = p.db.Conn(ctx)
	} else if c.SQL, err = search(ctx, p.db, p.patience()); err == nil {
		err = p.endOrphans(ctx, c)
	}
	return err
}

// introduce asks a new connection for its session, so that no heartbeat spends
// its time on that. It closes c if ctx ends first. Run finds any other failure again.
func (p *Pool) introduce(ctx context.Context, _ *request, c *Conn) error {
	killer := p.killer.Load()
	if killer == nil || (&Conn{SQL: c.SQL}).identify(ctx, *killer) == nil || ctx.Err() == nil {
		return nil
	}
	Discard(c.SQL)
	return ctx.Err()
}

// endOrphans ends the abandoned statements through c, and closes c if ctx ends first.
func (p *Pool) endOrphans(ctx context.Context, c *Conn) error {
	for {
		p.mu.Lock()
		orphans := p.orphans
		p.orphans = nil
		p.mu.Unlock()
		if len(orphans) == 0 {
			return nil
		}
		for _, o := range orphans {
			// If the server refuses, the statement ends when what it waits for does.
			_ = o.killer.Kill(ctx, c.SQL, o.session)
		}
		if err := ctx.Err(); err != nil {
			Discard(c.SQL)
			return err
		}
	}
}

// deliver ends r with c.
func (p *Pool) deliver(r *request, c *Conn) {
	p.mu.Lock()
	p.finish(r)
	p.out++
	p.borrowed = c.borrowed
	p.doubt = p.doubt && (!r.checks || len(p.orphans) > 0)
	if c = p.place(c, false); c == nil {
		p.ask()
	}
	p.mu.Unlock()
	p.giveBack(c)
}

// fail passes on why db could not connect. A request that only ran out of time
// is made again for those who still wait.
func (p *Pool) fail(r *request, err error, late, suspicious bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.finish(r)
	p.doubt = p.doubt || suspicious
	if late {
		p.ask()
		return
	}
	failure := answer{err: fmt.Errorf("%w: %w", ErrDial, p.explain(err))}
	// Those who can share a connection that works go on waiting for it.
	sharing := p.shared() && p.out > p.lent[spare]
	told := 0
	p.waiters = slices.DeleteFunc(p.waiters, func(w *waiter) bool {
		if sharing && w.purpose != spare || !p.shared() && told > 0 {
			return false
		}
		told++
		w.answer <- failure
		return true
	})
	if !p.shared() {
		p.ask()
	}
}

// finish forgets r. The caller has p.mu.
func (p *Pool) finish(r *request) {
	p.wanted = false
	p.requests = slices.DeleteFunc(p.requests, func(other *request) bool { return other == r })
}
