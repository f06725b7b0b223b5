package sqllock_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
)

// script is a driver and a transaction, which answer as told and note each step.
type script struct {
	full
	driver.Tx
	run, commit func() error
	finish      error
	committed   bool
	settle      error

	grant driver.Grant
	mu    sync.Mutex
	steps []string
}

func (s *script) step(name string, do func() error) error {
	s.mu.Lock()
	s.steps = append(s.steps, name)
	s.mu.Unlock()
	if do == nil {
		return nil
	}
	return do()
}

func (s *script) begin(context.Context, sql.TxOptions) (driver.WorkTx, error) { return s, nil }

func (s *script) Run(context.Context) error    { return s.step("run", s.run) }
func (s *script) Commit(context.Context) error { return s.step("commit", s.commit) }
func (s *script) Rollback(ctx context.Context) error {
	return s.step(fmt.Sprint("end:", ctx.Err()), nil)
}
func (s *script) Guard(context.Context, []driver.Grant, driver.Tx) error { return nil }

func (s *script) Finish(_ context.Context, g driver.Grant, _ driver.Tx, _ time.Time, release bool) (bool, error) {
	s.grant = g
	return release, s.step(fmt.Sprint("finish:", release), func() error { return s.finish })
}

func (s *script) Committed(g driver.Grant) {
	_ = s.step("committed", func() error { return s.full.Release(context.Background(), g) })
}

func (s *script) Settle(ctx context.Context, g driver.Grant) (bool, error) {
	_ = s.step("settle", func() error { return s.full.Release(ctx, g) })
	return s.committed, errors.Join(s.settle, ctx.Err())
}

func (s *script) Release(ctx context.Context, g driver.Grant) error {
	return s.step("release", func() error { return s.full.Release(ctx, g) })
}

type sqlState string

func (s sqlState) Error() string    { return string(s) }
func (s sqlState) SQLState() string { return string(s) }

func TestDoTxSaysWhatBecameOfTheWork(t *testing.T) {
	broken := fmt.Errorf("broken: %w", driver.ErrUnavailable)
	fails := func(err error) func() error { return func() error { return err } }
	const settled, kept = "run finish:true commit end:<nil> settle", "run finish:false commit end:<nil>"
	minHold := sqllock.WithMinHold(time.Minute)
	for name, c := range map[string]struct {
		script *script
		option sqllock.Option
		want   error
		steps  string
	}{
		"commits":             {script: &script{}, steps: "run finish:true commit end:<nil> committed"},
		"work fails":          {script: &script{run: fails(broken)}, want: broken, steps: "run end:<nil> release"},
		"guard fails":         {script: &script{finish: driver.ErrLost}, want: sqllock.ErrLost, steps: "run finish:true end:<nil> release"},
		"reply is lost":       {script: &script{commit: fails(broken), committed: true}, steps: settled},
		"commit is lost":      {script: &script{commit: fails(broken)}, want: broken, steps: settled},
		"nobody can tell":     {script: &script{commit: fails(broken), settle: broken}, want: sqllock.ErrCommitUnknown, steps: settled},
		"commit is refused":   {script: &script{commit: fails(sqlState("40001")), settle: broken}, want: sqlState("40001"), steps: settled},
		"kept":                {script: &script{}, option: minHold, steps: kept},
		"kept, without reply": {script: &script{commit: fails(broken)}, option: minHold, want: sqllock.ErrCommitUnknown, steps: kept},
		"kept, and shut down": {script: &script{commit: fails(sqlState("57P01"))}, option: minHold, want: sqllock.ErrCommitUnknown, steps: kept},
		"kept, and refused":   {script: &script{commit: fails(sqlState("23505"))}, option: minHold, want: sqlState("23505"), steps: kept},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				c.script.full = w.store()
				err := w.locker(c.script).DoTxWith(w.ctx, "job", c.script.begin, c.option)
				w.is(err, c.want)
				if errors.Is(err, sqllock.ErrCommitUnknown) && errors.Is(err, sqllock.ErrUnavailable) {
					w.Errorf("%v passes for not done", err)
				}
				if got := strings.Join(c.script.steps, " "); got != c.steps {
					w.Errorf("got %q, want %q", got, c.steps)
				}
			})
		})
	}
}

func TestSlowReplyToACommitIsNoLoss(t *testing.T) {
	inWorld(t, func(w *world) {
		s, log := &script{full: w.store()}, new(logbook)
		s.commit = func() error {
			defer time.Sleep(time.Hour)
			return s.full.Release(w.ctx, s.grant)
		}
		w.is(w.locker(s, log.option()).DoTxWith(w.ctx, "job", s.begin), nil)
		w.logged(log, "lost", 0)
	})
}

func TestDoTxLetsGoAfterCancelAndPanic(t *testing.T) {
	inWorld(t, func(w *world) {
		ctx, cancel := context.WithCancel(w.ctx)
		s := &script{full: w.store(), run: func() error { cancel(); return nil }}
		l := w.locker(s)
		w.is(l.DoTxWith(ctx, "job", s.begin), context.Canceled)

		ctx, cancel = context.WithCancel(w.ctx)
		s.run, s.committed, s.commit = nil, true, func() error { cancel(); return ctx.Err() }
		w.is(l.DoTxWith(ctx, "job", s.begin), nil)

		s.run = func() error { panic("in the callback") }
		func() {
			defer func() { _ = recover() }()
			w.Errorf("it returned %v", l.DoTxWith(w.ctx, "job", s.begin))
		}()
		if got, want := strings.Join(s.steps, " "), "run finish:true end:<nil> release run finish:true commit end:<nil> settle run end:<nil> release"; got != want {
			w.Errorf("got %q, want %q", got, want)
		}

		w.is(w.b.DoTxWith(w.ctx, "job", s.begin), errors.ErrUnsupported)
		w.is(l.DoTx(w.ctx, nil, "job", nil), sqllock.ErrInvalidArgument)
		w.is(l.DoTxWith(w.ctx, "job", s.begin, sqllock.WithTxOptions(sql.TxOptions{ReadOnly: true})), sqllock.ErrInvalidArgument)
	})
}
