package table

import (
	"context"
	"database/sql"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// enqueue is one caller's part of a call of that step.
type enqueue struct {
	requests []*request
	waits    []*wait // for which it was made; a caller that has left and come back has new ones
	past     *gap    // the locked gap whose turn it has
	err      error
}

// enqueue gives the requests new rows, or returns a *driver.Busy and leaves none.
func (t *Table) enqueue(ctx context.Context, reqs []driver.Request, all []*request, how store.How) error {
	if err := t.clear(ctx, reqs, all); err != nil {
		return err
	}
	for insist, expired := false, false; ; {
		if err := t.submit(ctx, all, how, insist); err != nil {
			return err
		}
		var (
			added, passed, dead bool
			refused             *wait
		)
		t.mu.Lock()
		for _, r := range all {
			switch a := r.wait.standing; a.Outcome {
			case store.Holds, store.Waits:
				added = true
			case store.Passed:
				passed = true
			default:
				// Any leaves out the names that have a row, dead or alive.
				dead = dead || a.Left < 0 || a.Outcome == "" && how == store.Any
				if refused == nil || refused.standing.Outcome == "" {
					refused = r.wait
				}
			}
		}
		t.mu.Unlock()

		switch {
		case added:
			return nil
		case passed:
			insist = true
			continue
		case dead && !expired:
			names := make([]string, len(reqs))
			for i, req := range reqs {
				names[i] = req.Name
			}
			var e store.Expiry
			if err := t.do(ctx, func(ctx context.Context, conn *sql.Conn, d store.Dialect) (err error) {
				e, err = d.Expire(ctx, conn, names, 0)
				return err
			}); err != nil {
				return err
			}
			// Another caller may have deleted them first.
			refused.guard = e.Guarded[refused.Name]
			if expired = true; e.Deleted > 0 || refused.guard == "" && how != store.Any {
				refused.guard = ""
				continue
			}
		}
		return refused.busy()
	}
}

// clear starts a new wait for each request. It deletes the rows of an earlier
// enqueue, whose outcome is in doubt, or one of which is gone.
func (t *Table) clear(ctx context.Context, reqs []driver.Request, all []*request) error {
	var rows []store.Ref
	t.mu.Lock()
	for i, r := range all {
		for r.flight != nil && ctx.Err() == nil {
			t.land(ctx, r)
		}
		if r.flight != nil {
			t.mu.Unlock()
			return ctx.Err()
		}
		t.leave(r)
		r.bell.drop()
		r.bell, r.wait = nil, &wait{Request: reqs[i], since: time.Now()}
		if r.row.Position = 0; r.row.ID != "" {
			rows = append(rows, r.row)
		}
	}
	t.mu.Unlock()
	if len(rows) == 0 {
		return nil
	}
	op := &release{rows: rows}
	if err := t.releases.Do(ctx, rows[0].Name, op); err != nil {
		return err
	}
	return op.err
}

// submit sends the requests, in a batch if there is only one.
func (t *Table) submit(ctx context.Context, all []*request, how store.How, insist bool) error {
	name := all[0].row.Name
	t.mu.Lock()
	busy, past := t.turns.of(name) != nil, t.gap.around(name)
	op := &enqueue{requests: all, waits: make([]*wait, len(all)), past: past}
	for i, r := range all {
		op.waits[i] = r.wait
	}
	t.mu.Unlock()
	switch {
	case past != nil:
		if entered, err := t.enterGap(ctx, past, name); err != nil {
			return err
		} else if !entered {
			return t.submit(ctx, all, how, insist)
		}
	case how != store.Each:
	case busy || insist:
		return op.after(t.busy.Do(ctx, name, op))
	default:
		return op.after(t.quiet.Do(ctx, name, op))
	}
	if how == store.Each {
		how = store.Wait
	}
	done := make(chan struct{})
	go func() { // as in a batch, the caller may leave, and the statement goes on
		defer close(done)
		t.sendEnqueues([]*enqueue{op}, how)
		if past != nil {
			t.leaveGap(past, op.err)
		}
	}()
	select {
	case <-done:
		return op.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (op *enqueue) after(waitErr error) error {
	if waitErr != nil {
		return waitErr
	}
	return op.err
}

// sendEnqueues makes one call of the step, and records its answers, whether or
// not the callers are still there.
func (t *Table) sendEnqueues(ops []*enqueue, how store.How) {
	var (
		all     []*request
		answers []store.Answer
		sent    time.Time
		flight  = make(chan struct{})
	)
	defer close(flight)
	err := t.do(context.Background(), func(ctx context.Context, conn *sql.Conn, d store.Dialect) (err error) {
		var asked []store.Request
		if all, asked, how = t.board(ops, how, flight); len(all) == 0 {
			return nil
		}
		sent = time.Now()
		over := t.watchForGap(asked, ops[0].past)
		answers, err = d.Enqueue(ctx, conn, t.heartbeat, how, asked)
		over(err)
		return err
	})
	for _, op := range ops {
		op.err = err
	}

	setWaits := how == store.All && slices.ContainsFunc(answers, func(a store.Answer) bool { return a.Outcome == store.Waits })
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, r := range all {
		var a store.Answer
		if r.flight = nil; err == nil {
			a = answers[i]
		}
		switch {
		case a.Outcome == store.Holds || a.Outcome == store.Waits:
			r.row.Position, r.row.Token, r.sent = a.Position, a.Position, sent
		case !inDoubt(err):
			r.row.ID = ""
		}
		if w := r.wait; w != nil {
			if w.standing, w.beaten = a, sent; a.Outcome == store.Holds && !setWaits {
				w.state = store.Granted
			}
			if a.Outcome == store.Waits {
				t.join(r)
			} else if a.Outcome == store.Passed && how != store.Any && t.turns.of(w.Name) == nil {
				t.turns.add(w.Name, time.Millisecond)
			}
		}
	}
}

// board gives a new id to each request whose caller still wants it sent.
func (t *Table) board(ops []*enqueue, how store.How, flight chan struct{}) (all []*request, asked []store.Request, _ store.How) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, op := range ops {
		for i, r := range op.requests {
			switch {
			case r.wait != op.waits[i]:
			case op.past == nil && len(op.requests) == 1 && t.gap.around(r.row.Name) != nil:
				r.wait.standing = store.Answer{Outcome: store.Passed}
			default:
				all = append(all, r)
			}
		}
	}
	if how == store.All {
		slices.SortFunc(all, func(a, b *request) int { return strings.Compare(a.row.Name, b.row.Name) })
	}
	asked = make([]store.Request, len(all))
	for i, r := range all {
		w := r.wait
		r.row, r.flight = store.Ref{Name: w.Name, ID: w.ID}, flight
		if r.serial++; r.serial > 1 {
			r.row.ID += "-" + strconv.Itoa(int(r.serial))
		}
		switch {
		case w.Wake == nil:
			w.state = ""
		case how != store.All && !w.Fixed && !w.Shared && w.Limit == 0 && t.turns.of(w.Name) != nil:
			w.state = store.Eager // on a name that goes round, a write for each grant would cost a third
		default:
			w.state = store.Waiting
		}
		if i > 0 && how == store.New && asked[i-1].Name == w.Name {
			how = store.Each
		}
		asked[i] = w.asked(r.row.ID)
	}
	return all, asked, how
}
