package worker

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/faults/internal/history"
)

// worker is a goroutine of a client process, which does one job again and again.
type worker struct {
	*process
	*rand.Rand
}

type job func(*worker, context.Context) error

// jobs returns the work beside that on the busy names.
func (p *process) jobs() []job {
	jobs := []job{(*worker).slow, (*worker).fast, (*worker).fast, (*worker).shapes, (*worker).rarities, (*worker).idle}
	if p.Strategy == "" {
		jobs = append(jobs, (*worker).balance)
	}
	if p.table {
		jobs = append(jobs, (*worker).nested)
	}
	return jobs
}

func (w *worker) upTo(d time.Duration) time.Duration { return time.Duration(w.Int64N(int64(d) + 1)) }

func (w *worker) oneIn(n int) bool { return w.IntN(n) == 0 }

func (w *worker) slow(ctx context.Context) error {
	return w.take(ctx, w.pick(Slow), w.mode(), w.upTo(w.Lease))
}

func (w *worker) fast(ctx context.Context) error {
	return w.take(ctx, w.pick(Fast), w.mode(), w.upTo(time.Millisecond))
}

func (w *worker) mode() history.Mode {
	if w.table && w.oneIn(4) {
		return history.Reader
	}
	return history.Exclusive
}

// idle never waits, so that it goes on while an injured client has the other names.
func (w *worker) idle(ctx context.Context) error {
	time.Sleep(w.Lease / 10)
	waiting, cancel := context.WithTimeout(ctx, 2*w.Lease)
	defer cancel()
	h, err := w.Call(history.Exclusive, sqllock.WithMaxWait(0)).Acquire(waiting, w.idleName())
	if err != nil {
		return err
	}
	return h.Release(ctx)
}

// shapes uses permits, Once, OnceTx and LockTx, where the backend has them.
func (w *worker) shapes(ctx context.Context) error {
	switch {
	case w.Strategy == "row", w.Strategy == "advisory" && w.Client.Postgres:
		return w.lockTx(ctx)
	case w.Strategy != "":
		return w.fast(ctx)
	case w.table && !w.oneIn(3):
		return w.take(ctx, w.pick(Permits), history.Permit, w.upTo(40*time.Millisecond))
	}
	time.Sleep(w.upTo(20 * time.Millisecond))
	waiting, cancel := context.WithTimeout(ctx, 2*w.Lease)
	defer cancel()
	if w.table && w.oneIn(2) {
		return w.onceTx(waiting)
	}
	_, err := w.Once(waiting, w.pick(Jobs), tickNow(), func(*Hold) {})
	return err
}

// take gets a name in one of the ways that callers do, and uses it for d.
func (w *worker) take(ctx context.Context, name string, m history.Mode, d time.Duration) error {
	call, patience := w.Call(m), 2*w.Lease
	use := func(_ context.Context, lock *sqllock.Lock) error {
		w.use(call.Got(lock), d)
		return nil
	}
	way := w.IntN(16)
	switch way {
	case 0:
		call.Options = append(call.Options, sqllock.WithMaxWait(0))
	case 1:
		call.Options, call.Fixed = append(call.Options, sqllock.WithoutRenewal()), true
	case 2:
		patience = w.upTo(5 * time.Millisecond)
	}
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	switch {
	case way == 3:
		call.noteQueue()
		return w.Locker.Do(waiting, name, use, call.Options...)
	case way == 4 && m == history.Exclusive:
		return w.Locker.Lead(waiting, name, use)
	}
	h, err := call.Acquire(waiting, name)
	if err != nil {
		return err
	}
	w.use(h, d)
	return h.Release(ctx)
}

// use does what a holder does.
func (w *worker) use(h *Hold, d time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*w.Lease)
	defer cancel()
	if h.call.mode != history.Permit && w.oneIn(16) {
		w.reenter(h)
	}
	guards := w.table && w.oneIn(2) && (h.call.mode == history.Permit || h.Read(ctx) == nil)
	h.Keep(d)
	if guards || !w.table {
		w.reach(BeforeGuard, h.Name())
	}
	switch {
	case !guards:
	case h.call.mode == history.Exclusive && w.oneIn(4):
		committed(h.InTx(ctx, w.DB, w.isolation(), h.Pay), h)
	default:
		w.transact(ctx, h, d/4)
	}
	if guards || !w.table {
		h.Holds()
	}
}

func (w *worker) reenter(h *Hold) {
	ctx, cancel := context.WithTimeout(h.Context(), w.Lease)
	defer cancel()
	inner, err := w.Locker.Acquire(ctx, h.Name(), w.Call(h.call.mode, sqllock.Reentrant()).Options...)
	if w.Judge(err) != nil {
		return
	}
	if inner.Token() != h.Token() {
		w.Broke(history.OneHolder, "re-entry of %q under token %d got token %d", h.Name(), h.Token(), inner.Token())
	}
	_ = w.Judge(inner.Release(ctx))
}

// isolation is the server's default for half of the transactions.
func (w *worker) isolation() *sql.TxOptions {
	if w.SQLite || w.oneIn(2) {
		return new(sql.TxOptions)
	}
	return &sql.TxOptions{Isolation: []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable}[w.IntN(3)]}
}

// under runs fn under a name.
func (w *worker) under(ctx context.Context, call *Call, name string, fn func(*Hold) error) error {
	h, err := call.Acquire(ctx, name)
	if err != nil {
		return err
	}
	err = fn(h)
	h.Holds()
	_ = w.Judge(h.Release(ctx))
	return err
}

// transact works as the most careless caller would, who relies on the guard
// alone: it dawdles with its transaction open, and sometimes releases first.
func (w *worker) transact(ctx context.Context, h *Hold, dawdle time.Duration) {
	tx, err := w.DB.BeginTx(ctx, w.isolation())
	if err != nil {
		return
	}
	defer func() { _ = tx.Rollback() }()
	if h.Guard(ctx, tx) != nil {
		return
	}
	w.reach(AfterGuard, h.Name())
	if !w.SQLite { // where a guard stops every other write
		if w.oneIn(8) {
			_ = w.Judge(h.Release(ctx))
		}
		time.Sleep(dawdle)
	}
	if h.Work(ctx, tx) == nil {
		committed(tx.Commit(), h)
	}
}

func (w *worker) lockTx(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 5*w.Lease)
	defer cancel()
	name, call, level := w.pick(Fast), w.Call(history.Exclusive, sqllock.WithMaxWait(w.Lease)), w.isolation()
	if w.oneIn(2) {
		call.Options = nil // it waits on the server
	}
	if w.Strategy == "advisory" {
		call.Options, level.Isolation = append(call.Options, sqllock.WithAdvisory()), sql.LevelReadCommitted
	}
	tx, err := w.DB.BeginTx(ctx, level)
	if err != nil {
		return errJudged
	}
	defer func() { _ = tx.Rollback() }()
	if err := sqllock.LockTx(ctx, w.DB, tx, name, call.Options...); err != nil {
		return err
	}
	h := call.Granted(name, 0)
	w.reach(AfterGuard, name)
	time.Sleep(w.upTo(2 * time.Millisecond))
	if h.Guarding(ctx, tx) == nil {
		_ = tx.Commit() // nothing was written
	}
	return nil
}
