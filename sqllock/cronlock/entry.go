package cronlock

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/locks/locks/internal/schedule"
	"github.com/locks/locks/sqllock"
)

const (
	// maxRetryPause is how late a job may start once its store is back.
	maxRetryPause = time.Second
	// maxStarts bounds the calls of a job in one run, since its commit may be refused each time.
	maxStarts = 5
)

// attempt runs a tick once. It calls start before the job, and not the job if that
// fails. final says that its error is no reason to try again.
type attempt func(ctx context.Context, tick time.Time, start func() error) (final bool, err error)

// entry is the cron.Job of one Add. cron tells a job nothing, so it takes its
// tick from the clock, and no other use of the Cron can change that.
type entry struct {
	schedule cron.Schedule
	zone     *time.Location
	name     string
	try      attempt
	answered atomic.Bool // the store has, in some run

	mu      sync.Mutex
	waiting *run // the one run that may still start its job
}

type run struct {
	tick   time.Time
	cancel context.CancelFunc
}

func (e *entry) Run() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	r := &run{schedule.Latest(e.schedule, time.Now().In(e.zone)), cancel}
	defer e.endWait(r)
	starts := 0
	start := func() error {
		starts++
		e.answered.Store(true)
		if !e.endWait(r) {
			return context.Canceled
		}
		return nil
	}
	for pause := maxRetryPause / 8; e.beginWait(r); pause = min(2*pause, maxRetryPause) {
		final, err := e.try(ctx, r.tick, start)
		if err == nil || errors.Is(err, sqllock.ErrLocked) {
			e.answered.Store(true)
		}
		if replaced := ctx.Err() != nil && errors.Is(err, context.Canceled); err == nil || replaced {
			return
		}
		if final || starts == maxStarts || !e.worthRetrying(err) || !time.Now().Add(pause).Before(e.schedule.Next(r.tick)) {
			slog.Error("sqllock: cron job failed", "name", e.name, "tick", r.tick, "error", err)
			return
		}
		slog.Warn("sqllock: cron job failed, and will be tried again", "name", e.name, "tick", r.tick, "error", err)
		time.Sleep(pause)
	}
}

// worthRetrying reports whether err may pass. A set-up that has worked once can
// work again, and one that never has is given up only if it is plainly wrong.
func (e *entry) worthRetrying(err error) bool {
	is := func(target error) bool { return errors.Is(err, target) }
	if is(sqllock.ErrClosed) || is(sqllock.ErrLocked) {
		return false
	}
	return e.answered.Load() ||
		!slices.ContainsFunc([]error{sqllock.ErrInvalidArgument, sqllock.ErrInvalidName, sqllock.ErrNotMigrated, errors.ErrUnsupported}, is)
}

// beginWait puts r in the place of a run that waits for an earlier tick.
func (e *entry) beginWait(r *run) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.waiting != nil && e.waiting != r {
		if !r.tick.After(e.waiting.tick) {
			return false
		}
		e.waiting.cancel()
	}
	e.waiting = r
	return true
}

// endWait reports false if r has been replaced. After true it never will be.
func (e *entry) endWait(r *run) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.waiting != r {
		return false
	}
	e.waiting = nil
	return true
}
