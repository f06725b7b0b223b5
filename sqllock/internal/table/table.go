// Package table is the client of the lock table, in which the queue is the lock:
// a request is a row, and it holds when no row ahead of it conflicts with it.
//
// There is a file for each step: enqueue.go, look.go with bell.go, release.go,
// guard.go, beat.go and edit.go. acquire.go puts them together, and
// docs/safety.md gives the argument.
package table

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/locks/locks/dialect"
	"github.com/locks/locks/internal/batch"
	"github.com/locks/locks/internal/sqlconn"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

const (
	// patience is how long a step may take before its connection counts as dead.
	patience = 3 * time.Second
	// maxFailures allows for connections that died while idle.
	maxFailures = 4
	// conflictLimit is how long a call bears with another transaction in its way.
	conflictLimit = time.Second
	batchSize     = 250
)

// Table serves every Locker on one schema of one pool, so that they share its
// batches and its heartbeat.
type Table struct {
	*shared
	schema    string
	heartbeat int64
	dialect   atomic.Pointer[store.Dialect]

	// Names whose mutex is often taken have a lane of their own, which waits for it.
	quiet, busy *batch.Coalescer[*enqueue]
	releases    *batch.Coalescer[*release]
	edits       *batch.Coalescer[*edit]
	beats       *batch.Coalescer[*beat]

	// mu guards the rest, and every request and line. No I/O runs under it.
	mu       sync.Mutex
	requests map[string]*request // by the Locker's id
	waiters  map[*request]struct{}
	lines    map[string]*line
	turns    recentTurns
	pulse    pulse
	gap      gapWatch
}

// shared is what all schemas of a pool share: three connections at most.
type shared struct {
	db      *sql.DB
	pool    *sqlconn.Pool
	tables  sync.Map    // schema to *Table
	ringing atomic.Bool // a request has the pool's one bell
}

// For returns the table of db, which may be nil, in the schema that it finds.
func For(db *sql.DB) *Table {
	return sqlconn.PerDB(db, func(db *sql.DB) *shared {
		return &shared{db: db, pool: sqlconn.Share(db, dialect.Explain)}
	}).table("")
}

// Space implements driver.Pooled.
func (t *Table) Space() driver.Space { return driver.Space{DB: t.db, Schema: t.schema} }

// InSchema implements driver.Scoper.
func (t *Table) InSchema(name string) driver.Driver { return t.table(name) }

func (s *shared) table(schema string) *Table {
	if t, ok := s.tables.Load(schema); ok {
		return t.(*Table)
	}
	t := &Table{
		shared: s, schema: schema, heartbeat: 1 + rand.Int64N(math.MaxInt64),
		requests: map[string]*request{}, waiters: map[*request]struct{}{}, lines: map[string]*line{},
	}
	t.quiet = batch.New(1, batchSize, func(calls []*batch.Call[*enqueue]) { t.sendEnqueues(items(calls), store.New) })
	t.busy = batch.New(1, batchSize, func(calls []*batch.Call[*enqueue]) { t.sendEnqueues(items(calls), store.Wait) })
	t.releases = batch.New(1, 4*batchSize, func(calls []*batch.Call[*release]) { t.sendReleases(items(calls)) })
	t.edits = batch.New(1, batchSize, func(calls []*batch.Call[*edit]) { t.sendEdits(items(calls)) })
	t.beats = batch.New(1, 4*batchSize, func(calls []*batch.Call[*beat]) { t.sendBeat(items(calls)) })
	t.quiet.Overtake, t.busy.Overtake = t.gap.overtakeAfter, t.gap.overtakeAfter
	first, _ := s.tables.LoadOrStore(schema, t)
	return first.(*Table)
}

func items[T any](calls []*batch.Call[T]) []T {
	all := make([]T, len(calls))
	for i, call := range calls {
		all[i] = call.Item
	}
	return all
}

// step is work on a borrowed connection.
type step = func(context.Context, *sql.Conn, store.Dialect) error

func (t *Table) do(ctx context.Context, fn step) error { return t.pool.Do(ctx, patience, t.detect, fn) }

func (t *Table) detect(ctx context.Context, conn *sql.Conn) (store.Dialect, error) {
	if d := t.dialect.Load(); d != nil {
		return *d, nil
	}
	d, err := dialect.Open(ctx, t.db, conn, t.schema)
	if err == nil {
		t.dialect.Store(&d)
	}
	return d, err
}

// errLocked is the outcome store.Locked, for a caller that tries again.
var errLocked = fmt.Errorf("%w: %w: it has the lock's row locked", driver.ErrUnavailable, store.ErrConflict)

// persist repeats a call that is safe to repeat, while it fails in a way that
// passes in a moment: a connection that died, or a transaction in its way.
func persist(ctx context.Context, call func() error) error {
	var start time.Time
	for failures, pause := 0, time.Millisecond; ; {
		err := call()
		switch {
		case !errors.Is(err, driver.ErrUnavailable) || ctx.Err() != nil || unsent(err):
			return err
		case !errors.Is(err, store.ErrConflict):
			if failures++; failures == maxFailures {
				return err
			}
			continue
		case start.IsZero():
			start = time.Now()
		case time.Since(start) > conflictLimit:
			return err
		}
		select {
		case <-time.After(pause - rand.N(pause/2)):
			pause = min(2*pause, 20*time.Millisecond)
		case <-ctx.Done():
			return err
		}
	}
}

func unsent(err error) bool {
	return errors.Is(err, sqlconn.ErrDial) || errors.Is(err, sqlconn.ErrNoConnection)
}

// inDoubt reports whether a step that ended with err may have taken effect.
func inDoubt(err error) bool { return err != nil && !unsent(err) && !errors.Is(err, store.ErrConflict) }

// failure is the error for what a step found of a row that should hold, or nil.
func failure(o store.Outcome) error {
	switch o {
	case "", store.Done, store.Holds:
		return nil
	case store.Locked, store.Waits:
		return errLocked
	case store.Expired:
		return driver.ErrExpired
	case store.Revoked:
		return driver.ErrRevoked
	case store.Forced:
		return driver.ErrForcedOut
	}
	return errGone
}

var errGone = fmt.Errorf("%w: the lock table no longer has it", driver.ErrLost)

// age is the time since t by whichever clock says more, since the monotonic one
// stands still while a machine is suspended.
func age(t time.Time) time.Duration {
	now := time.Now()
	return max(now.Sub(t), now.Round(0).Sub(t))
}
