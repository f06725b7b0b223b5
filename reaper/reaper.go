// Package reaper cleans up sqllock's tables on a schedule.
//
// It deletes dead holders and waiters, logs each hold that ended without a
// release, whoever found it, and keeps a week of those endings. No lock depends
// on it: without a reaper the tables only grow. It works in short batches that
// skip locked rows, and any number may run at once.
package reaper

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/locks/locks/internal/schedule"
	"github.com/locks/locks/sqllock/driver"
)

// minRetention is far longer than the time from creating a row of sqllock_rows to locking it.
const minRetention = time.Minute

// Reaper cleans up one database. It is safe for concurrent use.
type Reaper struct {
	db        *sql.DB
	schema    string
	spec      string
	schedule  cron.Schedule
	retention time.Duration
	logger    *slog.Logger
	observer  func(Result, error)
	err       error // why it cannot run

	served atomic.Bool // the database has done a page of work
	mu     sync.Mutex
	unread []int64 // the reports of failed pages, which may have been given to endings
}

// Option changes a Reaper.
type Option struct{ apply func(*Reaper) }

// WithSchedule sets when Run sweeps: a cron spec of five fields, or six with
// seconds first, or a descriptor. The default is "@every 1m".
func WithSchedule(spec string) Option { return Option{func(r *Reaper) { r.spec = spec }} }

// WithRetention sets how long the row of a free row lock is kept, from 1 min. The
// default is 10 min.
func WithRetention(d time.Duration) Option { return Option{func(r *Reaper) { r.retention = d }} }

// WithSchema sets the schema to clean, as sqllock.WithSchema does for locks; on
// MySQL, the database. The default is the one in which db finds the tables.
func WithSchema(name string) Option { return Option{func(r *Reaper) { r.schema = name }} }

// WithLogger sets where endings and sweeps are reported. The default
// is [slog.Default].
func WithLogger(logger *slog.Logger) Option { return Option{func(r *Reaper) { r.logger = logger }} }

// WithObserver calls fn with the outcome of every sweep. By default there is
// no observer.
func WithObserver(fn func(Result, error)) Option { return Option{func(r *Reaper) { r.observer = fn }} }

// New returns a Reaper for db, of which it uses one connection at a time. It
// does no I/O; Err, Run and Sweep report a bad option.
func New(db *sql.DB, opts ...Option) *Reaper {
	r := &Reaper{db: db, spec: "@every 1m", retention: 10 * time.Minute}
	for _, o := range opts {
		if o.apply != nil {
			o.apply(r)
		}
	}
	r.logger = cmp.Or(r.logger, slog.Default())
	switch r.schedule, r.err = schedule.Parse(r.spec); {
	case db == nil:
		r.err = errors.New("the *sql.DB is nil")
	case r.retention < minRetention:
		r.err = fmt.Errorf("the retention is %v, and must be at least %v", r.retention, minRetention)
	}
	if r.err != nil {
		r.err = fmt.Errorf("sqllock: reaper: %w: %w", driver.ErrInvalidArgument, r.err)
	}
	return r
}

// Err returns what is wrong with the arguments of New, if anything.
func (r *Reaper) Err() error { return r.err }

// Run sweeps at once and then on the schedule, until ctx ends, and then returns
// nil. It logs a sweep that fails and goes on, so it outlives an outage and
// waits for the migrations. It returns early only for a bad option, or a
// database that sqllock refuses and that has never served this Reaper.
func (r *Reaper) Run(ctx context.Context) error {
	if r.err != nil {
		return r.err
	}
	for {
		switch _, err := r.Sweep(ctx); {
		case ctx.Err() != nil:
			return nil
		case !r.served.Load() && (errors.Is(err, errors.ErrUnsupported) || errors.Is(err, driver.ErrInvalidArgument)):
			return err
		case err != nil:
			r.logger.ErrorContext(ctx, "sweep failed, and will be tried again", "error", err)
		}
		if !sleep(ctx, time.Until(r.schedule.Next(time.Now()))) {
			return nil
		}
	}
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
