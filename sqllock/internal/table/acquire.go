package table

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

var (
	errDenied = errors.New("that transaction has outlived its lock by a lease, and this user cannot end its session; " +
		`run "sqllock kill" as its user, or grant pg_signal_backend on Postgres, or PROCESS and CONNECTION ADMIN on MySQL`)
	// errAgain says that the rows are of no more use, and new ones may be.
	errAgain = fmt.Errorf("%w: its place in the queue was lost", driver.ErrUnavailable)
)

// Acquire implements driver.Driver. Only the first call for a waiter enqueues.
// The others are answered by what the looks have found.
func (t *Table) Acquire(ctx context.Context, req driver.Request) (driver.Grant, error) {
	grants, err := t.acquire(ctx, []driver.Request{req}, store.Each)
	if err != nil {
		return driver.Grant{}, err
	}
	return grants[0], nil
}

// AcquireAll implements driver.Combiner. Two sets stand in the same order in
// every queue that they share, so they never wait for each other in a cycle.
func (t *Table) AcquireAll(ctx context.Context, reqs []driver.Request) ([]driver.Grant, error) {
	return t.acquire(ctx, reqs, store.All)
}

// AcquireAny implements driver.Combiner.
func (t *Table) AcquireAny(ctx context.Context, reqs []driver.Request) (driver.Grant, error) {
	grants, err := t.acquire(ctx, reqs, store.Any)
	if err != nil {
		return driver.Grant{}, err
	}
	for _, req := range reqs {
		if req.Name != grants[0].Name {
			t.forget(req.ID)
		}
	}
	return grants[0], nil
}

func (t *Table) acquire(ctx context.Context, reqs []driver.Request, how store.How) (grants []driver.Grant, err error) {
	all := t.admit(reqs)
	err = persist(ctx, func() (err error) {
		grants, err = t.advance(ctx, reqs, all, how)
		return err
	})
	if errors.Is(err, store.ErrConflict) {
		err = new(driver.Busy) // a transaction has had a row, a gap or the SQLite file locked all along
	}
	if err == nil || reqs[0].Wake != nil && errors.Is(err, driver.ErrLocked) {
		return grants, err
	}

	// No Release follows a try that was refused, or a call that sent nothing.
	t.mu.Lock()
	clean := !slices.ContainsFunc(all, func(r *request) bool { return r.serial > 0 })
	if clean {
		for _, r := range all {
			r.wait = nil // so that no batch sends it now
		}
	}
	t.mu.Unlock()
	refused := errors.Is(err, driver.ErrLocked)
	if clean || refused {
		for _, req := range reqs {
			t.forget(req.ID)
		}
	}
	if clean && !refused {
		err = fmt.Errorf("%w (%w)", t.pool.Blame(err), driver.ErrNotSent)
	}
	return nil, err
}

// advance takes requests as far as they can go now: into their queues, and from
// there to their grants.
func (t *Table) advance(ctx context.Context, reqs []driver.Request, all []*request, how store.How) ([]driver.Grant, error) {
	t.mu.Lock()
	for _, r := range all {
		t.land(ctx, r)
	}
	queued := !slices.ContainsFunc(all, func(r *request) bool { return r.row.Position == 0 })
	t.mu.Unlock()
	if !queued {
		if err := t.enqueue(ctx, reqs, all, how); err != nil {
			return nil, err
		}
	}

	t.mu.Lock()
	var (
		grants  []driver.Grant
		confirm []int
	)
	for _, r := range all {
		if w := r.wait; w != nil && w.standing.Outcome == store.Waits {
			busy, failure := w.busy(), w.failure
			t.mu.Unlock()
			return nil, cmp.Or(failure, t.findDeadlock(ctx, all), error(busy))
		}
	}
	for i, r := range all {
		w, g := r.wait, grantOf(reqs[i], r.row)
		switch {
		case r.row.Position == 0 && how == store.Any:
			continue
		case w != nil && w.state == store.Granted && !queued: // it held at once
		case w != nil && w.state == store.Eager && w.standing.Outcome == store.Holds && age(r.sent) < brief(w.Lease)*2/5:
			// Its lease has had no gap, so no expiry can be in flight.
			r.eager, g.Age = true, age(r.sent)
			if w.Lease > store.MaxBrief {
				g.Brief = store.MaxBrief
			}
		default:
			confirm = append(confirm, i)
		}
		grants = append(grants, g)
	}
	t.mu.Unlock()

	if err := t.confirm(ctx, reqs, all, confirm, grants); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range all {
		if r.row.Position != 0 {
			t.turns.note(r)
			t.leave(r)
			r.wait = nil
		}
	}
	return grants, nil
}

// confirm writes the grants of those requests that need it: it gives their rows
// the full lease, under a row lock that settles any race with an expiry.
func (t *Table) confirm(ctx context.Context, reqs []driver.Request, all []*request, which []int, grants []driver.Grant) error {
	if len(which) == 0 {
		return nil
	}
	edits := make([]store.Edit, len(which))
	for k, i := range which {
		edits[k] = store.Edit{Ref: rowOf(grants[i]), Action: store.Confirm, Span: reqs[i].Lease.Microseconds()}
		if reqs[i].Fixed {
			edits[k].Action = store.Fix
		}
	}
	if t.overslept(all, reqs[0].Lease) {
		return errAgain
	}
	answers, err := t.edit(ctx, edits)
	if err != nil {
		return err
	} else if t.overslept(all, reqs[0].Lease) {
		return errAgain
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for k, i := range which {
		r := all[i]
		if err := failure(answers[k].Outcome); errors.Is(err, driver.ErrLost) {
			r.row.Position = 0
			return errAgain
		} else if err != nil {
			return err
		}
		r.row.Token, r.row.Version, r.eager = answers[k].Token, answers[k].Version, false
		grants[i] = grantOf(reqs[i], r.row)
	}
	return nil
}

// overslept gives up the positions of requests that have been out of touch. Others may
// have passed them with higher tokens, on a primary that has been replaced since.
func (t *Table) overslept(all []*request, lease time.Duration) bool {
	awake := func(r *request) bool {
		if r.wait == nil { // its grant came too late for the Locker, which asks again
			return age(r.sent) < max(lease, store.MaxBrief)*9/10
		}
		return !r.wait.asleep()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	// Of a set, only those that had to wait count the beats. SQLite has no replica, and any long write holds up its beats.
	if slices.ContainsFunc(all, awake) || (*t.dialect.Load()).Name() == "sqlite" {
		return false
	}
	all[0].row.Position = 0
	return true
}

// busy is the answer for a request that does not hold.
func (w *wait) busy() *driver.Busy {
	a := w.standing
	b := &driver.Busy{Name: w.Name, Pushed: a.Outcome == store.Waits, Guarded: w.guard != "", Ahead: max(a.Ahead-max(w.Limit, 1), 0)}
	if a.Left > 0 {
		b.Owner, b.Left = a.Owner, time.Duration(a.Left)*time.Microsecond
	}
	if b.Pushed {
		b.Within = cycleInterval
	}
	if w.guard == store.Denied {
		b.Stuck = errDenied
	}
	return b
}
