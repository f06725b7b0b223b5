package reaper

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/locks/locks/dialect"
	"github.com/locks/locks/internal/sqlconn"
	"github.com/locks/locks/internal/store"
)

const (
	pageRows     = 900         // MariaDB plans a list of 1,000 keys as a join, which may lock other rows
	pageLimit    = time.Minute // a page may have to pass over many live rows
	maxConflicts = 100         // for one page
)

// Result counts what one sweep did.
type Result struct {
	// Crashed, Revoked and Forced count endings: holders whose lease ran out, and
	// those that an operator took away. Of all reapers, one counts each.
	Crashed, Revoked, Forced int
	DeadWaiters              int
	Deleted                  int // rows of any table
	Duration                 time.Duration
}

// Sweep makes one pass over the tables, in constant memory. After an error the
// result counts what was done until then.
func (r *Reaper) Sweep(ctx context.Context) (Result, error) {
	if r.err != nil {
		return Result{}, r.err
	}
	s, start := &sweep{Reaper: r}, time.Now()
	var err error
	for _, page := range []pageFunc{s.catchUp, s.expire, s.tidy, s.rowLocks} {
		if err = s.walk(ctx, page); err != nil {
			err = fmt.Errorf("sqllock: sweep: %w", err)
			break
		}
	}
	level := slog.LevelDebug
	if s.Result != (Result{}) {
		level = slog.LevelInfo
	}
	s.Duration = time.Since(start)
	r.logger.Log(ctx, level, "swept", "crashed", s.Crashed, "revoked", s.Revoked, "forced", s.Forced, "dead_waiters", s.DeadWaiters, "deleted", s.Deleted, "took", s.Duration)
	if r.observer != nil {
		r.observer(s.Result, err)
	}
	return s.Result, err
}

type sweep struct {
	*Reaper
	Result
}

// expire deletes a page of dead requests.
func (s *sweep) expire(ctx context.Context, conn *sql.Conn, d store.Dialect, from string) (next string, err error) {
	names, next, err := d.Dead(ctx, conn, from)
	if err != nil || len(names) == 0 {
		return "", err
	}
	_, err = s.report(ctx, conn, d, func(report int64) error {
		e, err := d.Expire(ctx, conn, names, report)
		s.Deleted, s.DeadWaiters = s.Deleted+e.Deleted, s.DeadWaiters+e.Waiters
		for name, guard := range e.Guarded {
			s.logger.WarnContext(ctx, guardNews[guard], "name", name)
		}
		return err
	})
	return next, err
}

var guardNews = map[store.Outcome]string{
	store.Locked: "name blocked by a guard that has outlived its lock; it is ended a lease after the lock",
	store.Ended:  "ended the session of a guard that had outlived its lock",
	store.Denied: "name blocked by a guard that has outlived its lock, and this user may not end its session; see sqllock show NAME",
}

// pageFunc cleans up the rows after a name, and returns the last name that it
// looked at, or "" at the end of its table.
type pageFunc func(ctx context.Context, conn *sql.Conn, d store.Dialect, after string) (last string, err error)

func (s *sweep) walk(ctx context.Context, page pageFunc) error {
	for after, conflicts := "", 0; ; {
		start := time.Now()
		last, err := s.run(ctx, page, after)
		switch {
		case errors.Is(err, store.ErrConflict) && conflicts < maxConflicts:
			conflicts++
		case err != nil || last == "":
			return err
		default:
			after, conflicts = last, 0
		}
		// Leave clients a turn at a small pool, and at SQLite's one write lock.
		if !sleep(ctx, min(time.Since(start)/4, time.Second)) {
			return ctx.Err()
		}
	}
}

func (s *sweep) run(ctx context.Context, page pageFunc, after string) (last string, err error) {
	detect := func(ctx context.Context, conn *sql.Conn) (store.Dialect, error) {
		return dialect.Open(ctx, s.db, conn, s.schema)
	}
	err = sqlconn.Apart(s.db, dialect.Explain).Do(ctx, pageLimit, detect, func(ctx context.Context, conn *sql.Conn, d store.Dialect) (err error) {
		last, err = page(ctx, conn, d, after)
		return err
	})
	if err == nil {
		s.served.Store(true)
	} else if ctx.Err() != nil {
		return "", ctx.Err()
	}
	return last, err
}

func (s *sweep) rowLocks(ctx context.Context, conn *sql.Conn, d store.Dialect, after string) (string, error) {
	rows, ok := d.(store.RowReaper)
	if !ok {
		return "", nil
	}
	deleted, last, err := rows.DeleteUnusedRows(ctx, conn, after, s.retention.Microseconds(), pageRows)
	s.Deleted += deleted
	return last, err
}
