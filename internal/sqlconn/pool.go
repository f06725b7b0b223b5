// Package sqlconn borrows connections of an application's *sql.DB, checks them
// and gives them back. No other package of the library does.
//
// A caller never dials. It waits in line while a request, which belongs to the
// Pool, asks the *sql.DB, so a dial that outlasts its caller serves the next.
// Once a connection has failed the others are in doubt, and the next request
// looks for one that answers. On that one it ends the statements that were
// abandoned on the server.
package sqlconn

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

const (
	// MaxShared is how many connections the Pool of [Share] has at once.
	MaxShared = 3
	// warmFor is how long a connection that worked is taken to be ready for use.
	// After that, pgx asks the server before it lends the connection again.
	warmFor = 900 * time.Millisecond
)

var (
	// ErrNoConnection says that none came in time, so that nothing was sent.
	ErrNoConnection = fmt.Errorf("%w: no connection came in time", driver.ErrUnavailable)
	// ErrDial is wrapped around the reason why the *sql.DB could not connect.
	ErrDial = errors.New("cannot connect")
	// ErrNoSpare is the answer of Spare and Beside if the pool is too small or too busy.
	ErrNoSpare = errors.New("the pool has no connection to spare")

	errNilDB = fmt.Errorf("%w: the *sql.DB is nil", driver.ErrInvalidArgument)
)

// Classifier wraps an error of a SQL driver in the sentinel for its kind, as
// dialect.Explain does. It keeps nil, and is safe to apply twice.
type Classifier func(error) error

// purpose is what a connection is lent for.
type purpose int

const (
	ordinary purpose = iota
	spare
	urgent
	purposes
)

// Pool lends the connections of one *sql.DB. It is safe for concurrent use.
type Pool struct {
	db        *sql.DB
	explain   Classifier
	limit     int // of out and requests together; the last is for Urgent alone
	dialLimit time.Duration
	took      atomic.Int64 // the time.Duration of the last Do that succeeded
	killer    atomic.Pointer[store.Killer]

	mu       sync.Mutex
	out      int           // connections taken from db
	lent     [purposes]int // those of them that callers have
	waiters  []*waiter     // the urgent ones first
	requests []*request
	warm     time.Time // until when db is likely to have a connection ready
	queued   bool      // the oldest request found every connection of db in use
	doubt    bool      // one has failed since a request last found one that answers
	orphans  []orphan
	keeping
}

// waiter is a call that waits for a connection. Its answer has room for one.
type waiter struct {
	ctx     context.Context
	purpose purpose
	answer  chan answer
}

type answer struct {
	conn *Conn
	err  error
}

type (
	sharedPool struct{ Pool }
	apartPool  struct{ Pool }
)

// Share returns the lock table's share of db, which all its schemas and Lockers
// use. It has at most MaxShared connections. db may be nil.
func Share(db *sql.DB, explain Classifier) *Pool {
	return &PerDB(db, func(db *sql.DB) *sharedPool {
		return &sharedPool{Pool{db: db, explain: explain, limit: MaxShared, dialLimit: 5 * time.Second}}
	}).Pool
}

// Apart returns the Pool for work that is no part of that share: row and
// advisory locks, migrations and the reaper. It has no limit of its own, and
// keeps nothing back. db may be nil.
func Apart(db *sql.DB, explain Classifier) *Pool {
	return &PerDB(db, func(db *sql.DB) *apartPool {
		return &apartPool{Pool{db: db, explain: explain, limit: math.MaxInt, dialLimit: 10 * time.Second}}
	}).Pool
}

func (p *Pool) shared() bool { return p.limit == MaxShared }

// Roomy reports whether the application can spare a connection for long: its
// pool has no limit, or one above MaxShared.
func (p *Pool) Roomy() bool {
	if p.db == nil {
		return false
	}
	limit := p.db.Stats().MaxOpenConnections
	return limit == 0 || limit > MaxShared
}

// Get returns a connection, which the caller must Put. It starts no goroutine
// or timer if one is kept back, or was in use a moment ago. If ctx ends
// first, the error wraps its error and ErrNoConnection.
func (p *Pool) Get(ctx context.Context) (*Conn, error) { return p.get(ctx, ordinary) }

// Spare is Get for a connection of a roomy share that may block, of which the
// caller takes one at most. It is never the one that Retain keeps.
func (p *Pool) Spare(ctx context.Context) (*Conn, error) {
	if !p.Roomy() {
		return nil, ErrNoSpare
	}
	return p.get(ctx, spare)
}

func (p *Pool) get(ctx context.Context, why purpose) (*Conn, error) {
	if c := p.ready(ctx, why); c != nil {
		return c, nil
	}
	return p.wait(ctx, why)
}

// room is how many more connections may be lent to callers that are not urgent.
// The caller has p.mu.
func (p *Pool) room() int { return p.limit - 1 - p.lent[ordinary] - p.lent[spare] }

// ready returns a connection that is to be had without a wait, or nil.
func (p *Pool) ready(ctx context.Context, why purpose) *Conn {
	p.mu.Lock()
	if c := p.takeKept(why); c != nil {
		p.mu.Unlock()
		return c
	}
	now := time.Now()
	// An urgent caller must be in line, to get whichever connection comes first.
	if why == urgent || why == spare && p.lacksKept() || now.After(p.warm) || p.doubt || len(p.waiters) > 0 ||
		p.room() == 0 || p.out+len(p.requests) >= p.limit || p.stats().Idle == 0 {
		p.mu.Unlock()
		return nil
	}
	p.warm, p.borrowed = time.Time{}, now // warm stands for one connection
	p.out++
	p.lent[why]++
	p.mu.Unlock()

	// This waits or dials only if the application has just taken that one.
	conn, err := p.db.Conn(ctx)
	if err != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.out--
		p.lent[why]--
		p.ask()
		return nil
	}
	return &Conn{SQL: conn, pool: p, purpose: why, borrowed: now}
}

// wait returns whichever comes first: a connection from db, or one that another
// caller has finished with.
func (p *Pool) wait(ctx context.Context, why purpose) (*Conn, error) {
	if p.db == nil {
		return nil, errNilDB
	}
	if ctx.Err() == nil {
		w := &waiter{ctx, why, make(chan answer, 1)}
		p.mu.Lock()
		at := len(p.waiters)
		if why == urgent {
			at = p.urgentWaiters()
		}
		p.waiters = slices.Insert(p.waiters, at, w)
		p.ask()
		p.mu.Unlock()

		select {
		case a := <-w.answer:
			return a.conn, a.err
		case <-ctx.Done():
		}
		if !p.leave(w) {
			a := <-w.answer
			return a.conn, a.err
		}
	}
	return nil, p.Blame(fmt.Errorf("%w (%w)", ErrNoConnection, ctx.Err()))
}

// urgentWaiters counts the head of the line. The caller has p.mu.
func (p *Pool) urgentWaiters() (n int) {
	for n < len(p.waiters) && p.waiters[n].purpose == urgent {
		n++
	}
	return n
}

// leave takes w out of the line, and reports false if it has been answered.
func (p *Pool) leave(w *waiter) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.Index(p.waiters, w)
	if i >= 0 {
		p.waiters = slices.Delete(p.waiters, i, i+1)
	}
	return i >= 0
}

// Blame adds the cause and the remedy to err, with which a caller has given up
// waiting, if every connection of the *sql.DB is in use.
func (p *Pool) Blame(err error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.queued || len(p.requests) == 0 {
		return err
	}
	return fmt.Errorf("%w: the pool of the *sql.DB is exhausted, with %d in use; raise SetMaxOpenConns, or give sqllock a *sql.DB of its own",
		err, p.db.Stats().InUse)
}

// place finds a use for a healthy connection, and returns the one that is left
// over for db, if any. used says that a caller has had c: then only a roomy share
// may pass it on past the application's own waiters. The caller has p.mu.
func (p *Pool) place(c *Conn, used bool) (surplus *Conn) {
	roomy := p.shared() && p.Roomy()
	if p.urgentWaiters() == 0 {
		if roomy {
			c = p.keep(c)
		}
		if c == nil || len(p.waiters) == 0 || p.room() == 0 || c.Due() || used && !roomy {
			return c
		}
	}
	c.purpose = p.waiters[0].purpose
	p.lent[c.purpose]++
	p.answer(0, c)
	return nil
}

// answer ends the wait of the waiter at i. The caller has p.mu.
func (p *Pool) answer(i int, c *Conn) {
	p.waiters[i].answer <- answer{conn: c}
	p.waiters = slices.Delete(p.waiters, i, i+1)
}

func (p *Pool) put(c *Conn) {
	p.mu.Lock()
	p.lent[c.purpose]--
	if !c.broken {
		c = p.place(c, true)
	}
	if c == nil {
		p.ask()
	}
	p.mu.Unlock()
	p.giveBack(c)
}

// giveBack frees the place of c, which may be nil, only once db has it or it is closed.
func (p *Pool) giveBack(c *Conn) {
	if c == nil {
		return
	}
	if c.broken {
		Discard(c.SQL)
	}
	_ = c.SQL.Close() // fails only if it is closed already

	p.mu.Lock()
	defer p.mu.Unlock()
	p.out--
	if c.failed {
		p.suspect(c.orphan)
	} else if !c.broken {
		p.warm = c.borrowed.Add(warmFor)
	}
	p.ask()
}
