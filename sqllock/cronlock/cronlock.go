// Package cronlock makes a robfig/cron job run each tick once across replicas.
package cronlock

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/locks/locks/internal/schedule"
	"github.com/locks/locks/sqllock"
)

// Job is the work of one tick. Its context ends if the lock is lost. If it
// returns an error, the tick is left for a replica that has not tried it yet.
type Job func(ctx context.Context, tick time.Time, lock *sqllock.Lock) error

// TxJob is the work of one tick, in the transaction that records the tick.
type TxJob func(ctx context.Context, tick time.Time, tx *sql.Tx) error

// Add schedules job on c, under [sqllock.Locker.Once] on name with opts.
// Closing the Locker ends the jobs that are running or waiting.
//
// spec has five fields, or six with seconds first, or is a descriptor. Every
// replica must give the same spec and zone: that of c, unless spec starts with
// CRON_TZ=ZONE. "@every D" fires at the multiples of D since the Unix epoch,
// rather than counting from the start of each process.
//
// A run's tick is the latest time of the spec that has come. That holds too for
// an entry that the application runs by hand, which so does nothing if that tick
// has succeeded. A job that outlasts its period builds no backlog: one run
// waits, and takes the latest tick.
//
// When the clocks change, a time of day that is skipped fires at the change, and
// one that comes twice fires the first time. A spec for every hour keeps its pace.
//
// A run that the store fails is tried again, until a later tick is due. Each failure
// is logged to [slog.Default]. To report that of job elsewhere, do so in job.
func Add(c *cron.Cron, spec string, l *sqllock.Locker, name string, job Job, opts ...sqllock.Option) (cron.EntryID, error) {
	if l == nil || job == nil {
		return 0, fmt.Errorf("sqllock: cron %q: %w: the Locker or the job is nil", name, sqllock.ErrInvalidArgument)
	}
	return add(c, spec, name, func(ctx context.Context, tick time.Time, start func() error) (bool, error) {
		return l.Once(ctx, name, tick, func(ctx context.Context, lock *sqllock.Lock) error {
			if err := start(); err != nil {
				return err
			}
			return job(ctx, tick, lock)
		}, opts...)
	})
}

// AddTx is [Add] under [sqllock.Locker.OnceTx] on db, so that the work of a tick
// commits exactly once. If job returns nil and its work is not committed, job is
// called again, up to five times in all, unless an operator took the lock away.
// As with Add, an error of job itself ends the run, even one that an outage caused.
// A job that commits by itself (see [sqllock.Locker.DoTx]) runs on every replica.
func AddTx(c *cron.Cron, spec string, l *sqllock.Locker, db *sql.DB, name string, job TxJob, opts ...sqllock.Option) (cron.EntryID, error) {
	if l == nil || db == nil || job == nil {
		return 0, fmt.Errorf("sqllock: cron %q: %w: the Locker, the *sql.DB or the job is nil", name, sqllock.ErrInvalidArgument)
	}
	return add(c, spec, name, func(ctx context.Context, tick time.Time, start func() error) (bool, error) {
		var failed error
		ran, err := l.OnceTx(ctx, db, name, tick, func(ctx context.Context, tx *sql.Tx) error {
			if failed = start(); failed == nil {
				failed = job(ctx, tick, tx)
			}
			return failed
		}, opts...)
		escaped := ran && errors.Is(err, errors.ErrUnsupported) // its statements may have committed by themselves
		return failed != nil || escaped || errors.Is(err, sqllock.ErrRevoked) || errors.Is(err, sqllock.ErrForcedOut), err
	})
}

func add(c *cron.Cron, spec, name string, try attempt) (cron.EntryID, error) {
	parsed, err := schedule.Parse(spec)
	if err != nil {
		return 0, fmt.Errorf("sqllock: cron %q: %w: %w", name, sqllock.ErrInvalidArgument, err)
	}
	if c == nil {
		return 0, fmt.Errorf("sqllock: cron %q: %w: the Cron is nil", name, sqllock.ErrInvalidArgument)
	}
	if every, ok := parsed.(cron.ConstantDelaySchedule); ok {
		parsed = aligned(every.Delay)
	}
	return c.Schedule(parsed, &entry{schedule: parsed, zone: c.Location(), name: name, try: try}), nil
}

// aligned fires at the multiples of a whole number of seconds.
type aligned time.Duration

func (a aligned) Next(t time.Time) time.Time {
	period := int64(time.Duration(a).Seconds())
	return time.Unix((t.Unix()/period+1)*period, 0).In(t.Location())
}
