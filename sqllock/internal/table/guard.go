package table

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/locks/locks/dialect"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

var (
	errStale = fmt.Errorf("%w: %w: the transaction's snapshot is older than the lock, and may lack what an earlier holder wrote; "+
		"retry the transaction, and begin it after the lock is acquired", driver.ErrUnavailable, store.ErrConflict)
	errTxEnded = fmt.Errorf("%w: %w: the server has already ended the transaction, so nothing is guarded: a statement such as TRUNCATE, "+
		"CREATE or ALTER makes an implicit commit, and a deadlock rolls back; keep such statements out of a guarded transaction",
		errors.ErrUnsupported, driver.ErrCommitUnknown)
	errReadOnly = fmt.Errorf("%w: the transaction is read-only, and cannot record a tick", errors.ErrUnsupported)
	errUnknown  = fmt.Errorf("%w: the lock's row is gone, and that may not have been the commit's doing", driver.ErrUnavailable)
)

// Guard implements driver.Guarder.
func (t *Table) Guard(ctx context.Context, grants []driver.Grant, tx driver.Tx) error {
	_, err := t.guard(ctx, grants, tx, false, 0)
	return err
}

// Finish implements driver.Finisher.
func (t *Table) Finish(ctx context.Context, g driver.Grant, tx driver.Tx, tick time.Time, release bool) (releases bool, err error) {
	var at store.Micros
	if !tick.IsZero() {
		at = tick.UnixMicro()
	}
	return t.guard(ctx, []driver.Grant{g}, tx, release, at)
}

func (t *Table) guard(ctx context.Context, grants []driver.Grant, tx driver.Tx, release bool, tick store.Micros) (releases bool, err error) {
	d := t.dialect.Load()
	if d == nil {
		return false, errGone // this table has granted nothing
	}
	rows := make([]store.Ref, len(grants))
	for i, g := range grants {
		rows[i] = rowOf(g)
	}
	a, err := (*d).Guard(ctx, tx, rows, release, tick)
	switch {
	case err != nil && ctx.Err() != nil:
		return false, ctx.Err()
	case err != nil:
		return false, dialect.Explain(err)
	case a.Outcome == store.Gone:
		return false, fmt.Errorf("%w, or the transaction is on another database", errGone)
	}
	return a.Outcome == store.Done, guardFailure(a.Outcome)
}

func guardFailure(o store.Outcome) error {
	switch o {
	case store.Stale:
		return errStale
	case store.NoTransaction:
		return errTxEnded
	case store.ReadOnly:
		return errReadOnly
	}
	return failure(o)
}

// Committed implements driver.Finisher.
func (t *Table) Committed(g driver.Grant) {
	t.mu.Lock()
	if recent := t.turns.of(g.Name); recent != nil {
		recent.released = true
	}
	if l := t.lines[g.Name]; l != nil {
		t.lookAfter(l, 0)
	}
	t.mu.Unlock()
	t.forget(g.ID)
}

// Settle implements driver.Finisher. The transaction deleted the row. If the row
// is there and not locked, it was rolled back. If the row is gone, it committed,
// unless there is an ending, or another try of this call may have deleted it.
func (t *Table) Settle(ctx context.Context, g driver.Grant) (committed bool, err error) {
	defer t.forget(g.ID) // only then may the row be taken for an orphan
	t.mu.Lock()
	r := t.requests[keyOf(g.ID)]
	// The expiry of an eager row may leave no ending.
	recorded := func() bool { return !r.eager || age(r.sent) < brief(g.Lease) }
	t.mu.Unlock()
	var doubt bool
	for start := time.Now(); r != nil; {
		outcome, again, err := t.release(ctx, rowOf(g), nil)
		switch doubt = doubt || again; {
		case errors.Is(err, store.ErrConflict) && ctx.Err() == nil && time.Since(start) < patience: // the commit is under way
			continue
		case err != nil:
			return false, err
		case outcome != store.Gone:
			return false, nil
		}
		t.mu.Lock()
		committed = !doubt && recorded()
		t.mu.Unlock()
		if committed {
			return true, nil
		}
		break
	}
	return false, errUnknown
}
