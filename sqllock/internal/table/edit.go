package table

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// edit is one caller's part of a call of that step.
type edit struct {
	edits   []store.Edit
	answers []store.Answer
	err     error
}

func (t *Table) edit(ctx context.Context, edits []store.Edit) ([]store.Answer, error) {
	op := &edit{edits: edits}
	if err := t.edits.Do(ctx, edits[0].Name, op); err != nil {
		return nil, err
	}
	return op.answers, op.err
}

func (t *Table) sendEdits(ops []*edit) {
	var (
		edits   []store.Edit
		answers []store.Answer
	)
	for _, op := range ops {
		edits = append(edits, op.edits...)
	}
	err := t.do(context.Background(), func(ctx context.Context, conn *sql.Conn, d store.Dialect) (err error) {
		answers, err = d.Edit(ctx, conn, edits)
		return err
	})
	for _, op := range ops {
		if op.err = err; err == nil {
			op.answers, answers = answers[:len(op.edits)], answers[len(op.edits):]
		}
	}
}

func (t *Table) editGrant(ctx context.Context, g driver.Grant, action store.Action, span time.Duration) error {
	return persist(ctx, func() error {
		answers, err := t.edit(ctx, []store.Edit{{Ref: rowOf(g), Action: action, Span: max(span.Microseconds(), 1)}})
		if err != nil {
			return err
		}
		return failure(answers[0].Outcome)
	})
}

// Extend implements driver.Keeper.
func (t *Table) Extend(ctx context.Context, g driver.Grant, d time.Duration) error {
	return t.editGrant(ctx, g, store.Extend, d)
}

// Keep implements driver.Keeper.
func (t *Table) Keep(ctx context.Context, g driver.Grant, d time.Duration) error {
	return t.leaveBehind(ctx, g, store.Keep, d)
}

// Detach implements driver.Resumer.
func (t *Table) Detach(ctx context.Context, g driver.Grant, d time.Duration) error {
	return t.leaveBehind(ctx, g, store.Detach, d)
}

// leaveBehind takes a row off the heartbeat. After a failure the Locker tries
// again for a lease, and until then the row is no orphan.
func (t *Table) leaveBehind(ctx context.Context, g driver.Grant, action store.Action, d time.Duration) error {
	err := t.editGrant(ctx, g, action, d)
	if err == nil || errors.Is(err, driver.ErrLost) {
		t.forget(g.ID)
	} else {
		time.AfterFunc(g.Lease, func() { t.forget(g.ID) })
	}
	return err
}

// Resume implements driver.Resumer.
func (t *Table) Resume(ctx context.Context, from driver.Grant, req driver.Request) (driver.Grant, error) {
	r := t.admit([]driver.Request{req})[0]
	t.mu.Lock()
	r.row.ID = req.ID
	t.mu.Unlock()
	var a store.Answer
	err := persist(ctx, func() error {
		err := t.do(ctx, func(ctx context.Context, conn *sql.Conn, d store.Dialect) (err error) {
			a, err = d.Resume(ctx, conn, t.heartbeat, from.ID, (&wait{Request: req}).asked(req.ID))
			return err
		})
		if inDoubt(err) {
			r.serial++
		}
		return err
	})
	locked, untouched := errors.Is(err, store.ErrConflict) || err == nil && a.Outcome == store.Locked, r.serial == 0 && r.row.Position == 0
	switch {
	case locked && untouched:
		t.forget(req.ID)
		return driver.Grant{}, &driver.Busy{Guarded: true}
	case locked:
		return driver.Grant{}, errLocked
	case err != nil && untouched:
		t.forget(req.ID)
		return driver.Grant{}, fmt.Errorf("%w (%w)", err, driver.ErrNotSent)
	case err != nil:
		return driver.Grant{}, err
	case a.Outcome != store.Holds:
		t.forget(req.ID)
		return driver.Grant{}, errGone
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	r.row.Position, r.row.Token, r.row.Version = a.Position, a.Token, a.Version
	return grantOf(req, r.row), nil
}
