package table

import (
	"context"
	"database/sql"
	"errors"

	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// release is one caller's part of a call of that step: some rows, or a look.
// Looks travel with releases, so that one never overtakes the release that it waits for.
type release struct {
	rows []store.Ref
	look *line
	ctx  context.Context // if set, it has only a deadline, to which a batch of one keeps
	done chan struct{}   // for a bell to close

	answers []store.Answer
	err     error
}

// Release implements driver.Driver.
func (t *Table) Release(ctx context.Context, g driver.Grant) error {
	defer t.forget(g.ID)
	row, b, first := t.withdraw(ctx, g.ID)
	switch {
	case !first:
		row = rowOf(g)
	case row.ID == "":
		b.drop()
		return nil
	case g.Token == 0: // its bell may be blocked
		b.drop()
		b = nil
	}
	outcome, doubt, err := t.release(ctx, row, b)
	if err != nil || g.Token == 0 || outcome == store.Gone && (doubt || !first) {
		return err
	}
	return failure(outcome)
}

// release deletes a row, on the connection of its bell if it has one. doubt says
// that an earlier try, which got no answer, may have done so.
func (t *Table) release(ctx context.Context, row store.Ref, b *bell) (outcome store.Outcome, doubt bool, err error) {
	row.First = 0
	try := func() (err error) {
		op := &release{rows: []store.Ref{row}, ctx: ctx}
		if b == nil {
			err = t.releases.DoInPlace(ctx, row.Name, op)
		} else {
			op.done = make(chan struct{})
			b.release <- op
			select {
			case <-op.done:
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
		if err != nil {
			return err
		}
		if doubt = doubt || inDoubt(op.err); op.err != nil {
			return op.err
		}
		if outcome = op.answers[0].Outcome; outcome == store.Locked {
			return errLocked
		}
		return nil
	}
	if b != nil {
		if err = try(); !errors.Is(err, driver.ErrUnavailable) {
			return outcome, doubt, err
		}
		b = nil
	}
	err = persist(ctx, try)
	return outcome, doubt, err
}

func (t *Table) sendReleases(ops []*release) { t.sendReleasesBy(ops, 0, t.do) }

// sendReleasesBy makes one call of the step, which also looks at the lines that
// are due, and at those of the names that it releases.
func (t *Table) sendReleasesBy(ops []*release, bell int64, do func(context.Context, step) error) {
	var (
		call   = store.Release{Bell: bell}
		fronts = map[*line][2]int{} // where each is in call.Looks
		front  []*request
	)
	look := func(l *line) {
		if _, has := fronts[l]; l != nil && !has {
			from := len(front)
			for _, r := range l.front() {
				front, call.Looks = append(front, r), append(call.Looks, lookOf(r))
			}
			fronts[l] = [2]int{from, len(front)}
		}
	}
	t.mu.Lock()
	for _, op := range ops {
		if op.look != nil {
			if op.look.due = false; !t.succeed(op.look) {
				look(op.look)
			}
		}
		for _, row := range op.rows {
			call.Rows = append(call.Rows, row)
			look(t.lines[row.Name])
			if recent := t.turns.of(row.Name); recent != nil && recent.position == row.Position {
				recent.released = true
			}
		}
	}
	t.mu.Unlock()
	if len(call.Rows)+len(call.Looks) == 0 && bell == 0 {
		return
	}

	ctx := context.Background()
	if len(ops) == 1 && ops[0].ctx != nil {
		ctx = ops[0].ctx
	}
	var released, looked []store.Answer
	err := do(ctx, func(ctx context.Context, conn *sql.Conn, d store.Dialect) (err error) {
		if len(call.Rows) == 0 && bell == 0 {
			looked, err = d.Look(ctx, conn, t.heartbeat, call.Looks)
		} else {
			released, looked, err = d.Release(ctx, conn, t.heartbeat, call)
		}
		return err
	})
	if err != nil {
		looked = make([]store.Answer, len(front))
	}
	var dead []string
	t.mu.Lock()
	for i, a := range released {
		// A row that was resumed has given new tokens to those behind it.
		row := call.Rows[i]
		if recent := t.turns.of(row.Name); recent != nil && recent.position == row.Position {
			recent.deleted = err == nil && a.Outcome == "" && row.Token == row.Position
		}
	}
	for _, op := range ops {
		if op.err = err; err == nil {
			op.answers, released = released[:len(op.rows)], released[len(op.rows):]
		}
	}
	for l, at := range fronts {
		if t.looked(l, front[at[0]:at[1]], call.Looks[at[0]:at[1]], looked[at[0]:at[1]], err) && !l.expiring {
			dead, l.expiring = append(dead, l.name), true
		}
	}
	t.mu.Unlock()
	if len(dead) > 0 {
		go t.expire(dead)
	}
}
