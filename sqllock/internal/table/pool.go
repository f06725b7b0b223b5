package table

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/locks/locks/dialect"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

const (
	maxConnections = 3
	dialLimit      = 5 * time.Second
)

var (
	// errNoConnection only means that the caller must ask again.
	errNoConnection = fmt.Errorf("%w: the pool has no connection to spare", driver.ErrUnavailable)
	errDial         = errors.New("cannot connect")
	errNilPool      = fmt.Errorf("%w: the *sql.DB is nil", driver.ErrInvalidArgument)
)

// pool is the table's share of the application's pool. While anything retains
// it, it keeps one connection back, so that a busy application cannot starve a
// renewal. From a small pool it keeps none, lest it starve the application.
type pool struct {
	db    *sql.DB
	slots chan struct{} // one for each connection that is ours or on its way

	mu       sync.Mutex
	users    int
	reserve  *sql.Conn
	lent     int
	waiters  []chan dialed
	dials    int
	dialing  context.Context // ends when the last user leaves
	endDials context.CancelFunc
}

type dialed struct {
	conn *sql.Conn
	err  error
}

func newPool(db *sql.DB) *pool { return &pool{db: db, slots: make(chan struct{}, maxConnections)} }

// roomy reports whether the application can spare a connection for long.
func (p *pool) roomy() bool {
	limit := p.db.Stats().MaxOpenConnections
	return limit == 0 || limit > maxConnections
}

func (p *pool) retain() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.users++
}

func (p *pool) release() {
	p.mu.Lock()
	var unused *sql.Conn
	if p.users--; p.users == 0 {
		unused, p.reserve = p.reserve, nil
		if p.dialing != nil {
			p.endDials()
			p.dialing, p.dials = nil, 0
		}
		p.failWaiters(errNoConnection)
	}
	p.mu.Unlock()
	if unused != nil {
		p.giveBack(unused, false)
	}
}

// get returns whichever comes first: a connection from the application's pool,
// or one that another batch has finished with.
func (p *pool) get(ctx context.Context, limit time.Duration) (*sql.Conn, error) {
	if p.db == nil {
		return nil, errNilPool
	}
	p.mu.Lock()
	if conn := p.reserve; conn != nil {
		p.reserve = nil
		p.lent++
		p.mu.Unlock()
		return conn, nil
	}
	if p.users == 0 { // every caller of the batch has gone
		p.mu.Unlock()
		return nil, errNoConnection
	}
	answer := make(chan dialed, 1)
	p.waiters = append(p.waiters, answer)
	p.dial()
	p.mu.Unlock()

	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case a := <-answer:
		return a.conn, a.err
	case <-timer.C:
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.waiters, answer); i >= 0 {
		p.waiters = slices.Delete(p.waiters, i, i+1)
		if p.dialing != nil && p.dials < maxConnections { // the first may have gone into an outage
			p.dials++
			go p.dialOne(p.dialing)
		}
		return nil, errNoConnection
	}
	a := <-answer
	return a.conn, a.err
}

// dial makes sure of a request to the application's pool for each waiter. The
// caller has p.mu.
func (p *pool) dial() {
	for ; p.dials < len(p.waiters); p.dials++ {
		if p.dialing == nil {
			p.dialing, p.endDials = context.WithCancel(context.Background())
		}
		go p.dialOne(p.dialing)
	}
}

func (p *pool) dialOne(ctx context.Context) {
	conn, err := p.borrow(ctx)
	p.mu.Lock()
	if ctx == p.dialing {
		p.dials--
	}
	switch {
	case err == nil:
		p.lent++
	case ctx != p.dialing:
	case errors.Is(err, context.DeadlineExceeded):
		p.dial()
	case p.lent == 0: // otherwise the waiters can share the connection that works
		p.failWaiters(fmt.Errorf("%w: %w", errDial, dialect.Explain(err)))
	}
	handed := err == nil && p.handOver(conn)
	p.mu.Unlock()
	if err == nil && !handed {
		p.put(conn, false)
	}
}

// borrow takes a slot and a connection, both for giveBack.
func (p *pool) borrow(ctx context.Context) (*sql.Conn, error) {
	select {
	case p.slots <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, dialLimit)
	defer cancel()
	conn, err := p.db.Conn(ctx)
	if err != nil {
		<-p.slots
	}
	return conn, err
}

func (p *pool) giveBack(conn *sql.Conn, broken bool) {
	if broken {
		store.Discard(conn)
	}
	_ = conn.Close() // fails only if it is closed already
	<-p.slots
}

// put takes back what get returned.
func (p *pool) put(conn *sql.Conn, broken bool) {
	keep := !broken && p.roomy()
	p.mu.Lock()
	if keep && p.handOver(conn) {
		p.mu.Unlock()
		return
	}
	p.lent--
	if keep = keep && p.users > 0 && p.reserve == nil; keep {
		p.reserve = conn
	}
	p.dial()
	p.mu.Unlock()
	if !keep {
		p.giveBack(conn, broken)
	}
}

// handOver gives conn to the first waiter, if any. The caller has p.mu.
func (p *pool) handOver(conn *sql.Conn) bool {
	if len(p.waiters) == 0 {
		return false
	}
	p.waiters[0] <- dialed{conn: conn}
	p.waiters = slices.Delete(p.waiters, 0, 1)
	return true
}

func (p *pool) failWaiters(err error) {
	for _, waiter := range p.waiters {
		waiter <- dialed{err: err}
	}
	p.waiters = nil
}
