package table

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// The search for orphans reads the whole table, so it takes no more than this share of the time.
const (
	sweepShare = 100
	sweepPause = 500 * time.Millisecond
	sweepCost  = 5 * time.Millisecond // of pause for each row listed, which keeps that to 15 KB a second
)

// beat is one caller's part of a call of that step.
type beat struct {
	grants []driver.Grant
	errs   []error
	err    error
}

// pulse is the state of the heartbeat. Holders' Lockers call for beats, and timer does so for waiters.
type pulse struct {
	timer   *time.Timer
	due     time.Time // of timer, or zero
	started time.Time // of the beat that is under way
	abort   context.CancelFunc

	sweepAt    time.Time // the earliest next search for orphans
	sweepPause time.Duration
}

// Renew implements driver.Driver.
func (t *Table) Renew(ctx context.Context, grants []driver.Grant) []error {
	errs, err := t.beat(ctx, grants)
	if err != nil {
		return slices.Repeat([]error{err}, len(grants))
	}
	return errs
}

func (t *Table) beat(ctx context.Context, grants []driver.Grant) (errs []error, err error) {
	err = persist(ctx, func() error {
		op, start := &beat{grants: grants}, time.Now()
		if err := t.beats.Do(ctx, "", op); err != nil {
			// A connection that is too slow for this lease must not keep the next beat waiting.
			t.mu.Lock()
			defer t.mu.Unlock()
			if t.pulse.abort != nil && errors.Is(err, context.DeadlineExceeded) && time.Since(t.pulse.started) > time.Since(start)/2 {
				t.pulse.abort()
			}
			return err
		}
		errs = op.errs
		return op.err
	})
	return errs, err
}

// sendBeat renews the heartbeat, and then confirms the grants that were counted from a look.
func (t *Table) sendBeat(ops []*beat) {
	ctx, abort := context.WithCancel(context.Background())
	defer abort()
	var (
		life  = store.MaxBrief
		least = store.MaxBrief // of the leases that depend on the next beat
		rows  []store.Ref
		edits []store.Edit
		eager []int // the row of each edit
		sent  = time.Now()
	)
	t.mu.Lock()
	t.pulse.started, t.pulse.abort = sent, abort
	for _, op := range ops {
		for _, g := range op.grants {
			if r := t.requests[keyOf(g.ID)]; r != nil && r.eager {
				edits, eager = append(edits, store.Edit{Ref: rowOf(g), Action: store.Confirm, Span: g.Lease.Microseconds()}), append(eager, len(rows))
			}
			rows, life, least = append(rows, rowOf(g)), max(life, g.Lease), min(least, g.Lease)
		}
	}
	t.mu.Unlock()

	var answers, confirmed []store.Answer
	err := t.pool.Urgent(ctx, 3*patience, t.detect, func(ctx context.Context, conn *sql.Conn, d store.Dialect) (err error) {
		t.mu.Lock()
		t.pulse.started = time.Now() // the wait for this connection says nothing against it
		t.mu.Unlock()
		if answers, err = d.Beat(ctx, conn, t.heartbeat, life.Microseconds(), rows); err == nil && len(edits) > 0 {
			if confirmed, err = d.Edit(ctx, conn, edits); err != nil && !inDoubt(err) {
				confirmed, err = slices.Repeat([]store.Answer{{Outcome: store.Locked}}, len(edits)), nil
			}
		}
		return err
	})

	t.mu.Lock()
	defer t.mu.Unlock()
	t.pulse.abort = nil
	if err == nil {
		t.renewWaiters(sent)
		if now := time.Now(); now.After(t.pulse.sweepAt) {
			t.pulse.sweepAt = now.Add(time.Hour)
			go t.sweep(time.Since(sent), least)
		}
		for k, i := range eager {
			if r := t.requests[keyOf(rows[i].ID)]; r != nil && confirmed[k].Outcome == store.Done {
				r.eager = false
			} else if answers[i].Outcome == "" {
				answers[i] = confirmed[k]
			}
		}
	}
	for _, op := range ops {
		if op.err = err; err != nil {
			continue
		}
		op.errs = make([]error, len(op.grants))
		for i, g := range op.grants {
			switch op.errs[i] = failure(answers[i].Outcome); {
			case !errors.Is(op.errs[i], errLocked):
			case g.Brief > 0:
				op.errs[i] = driver.ErrBrief
			default: // its brief lease is its whole lease
				op.errs[i] = nil
			}
		}
		answers = answers[len(op.grants):]
	}
}

// renewWaiters counts a beat for each waiter whose lease it has met. For any
// other an expiry may be in flight, which only a confirmation rules out.
func (t *Table) renewWaiters(sent time.Time) {
	for r := range t.waiters {
		if sent.After(r.sent) && age(r.sent) < brief(r.wait.Lease)*9/10 {
			r.sent = sent
		}
		if w := r.wait; sent.After(w.beaten) {
			w.slept, w.beaten = w.asleep(), sent
		}
	}
}

// beatBy makes sure that the waiters get a beat by then. The caller has t.mu.
func (t *Table) beatBy(due time.Time) {
	switch p := &t.pulse; {
	case p.timer == nil:
		p.timer, p.due = time.AfterFunc(time.Until(due), t.beatForWaiters), due
	case p.due.IsZero() || due.Before(p.due):
		p.timer.Reset(time.Until(due))
		p.due = due
	}
}

// beatForWaiters beats if any waiter has had no beat for a third of its brief lease.
func (t *Table) beatForWaiters() {
	t.mu.Lock()
	t.pulse.due = time.Time{}
	var due time.Time
	limit := store.MaxBrief
	for r := range t.waiters {
		lease := brief(r.wait.Lease)
		if next := r.wait.beaten.Add(lease / 3); due.IsZero() || next.Before(due) {
			due = next
		}
		limit = min(limit, lease)
	}
	if due.IsZero() || time.Until(due) > 0 {
		if !due.IsZero() {
			t.beatBy(due)
		}
		t.mu.Unlock()
		return
	}
	t.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.Background(), max(limit/3, store.MaxBrief/3))
	defer cancel()
	pause := time.Duration(0)
	if _, err := t.beat(ctx, nil); err != nil {
		pause = limit / 20
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.beatBy(time.Now().Add(pause))
}

// sweep releases the orphans, which the heartbeat would renew for ever: rows whose
// enqueue came late, whose release failed, or whose release a crash undid. trip is
// what a call costs whatever the size of the table.
func (t *Table) sweep(trip, lease time.Duration) {
	var (
		took time.Duration
		rows []store.Ref
	)
	do := t.pool.Do
	if trip > lease/8 { // the next beat could not wait for its connection
		do = t.pool.Aside
	}
	err := do(context.Background(), patience, t.detect, func(ctx context.Context, conn *sql.Conn, d store.Dialect) (err error) {
		start := time.Now()
		rows, err = d.Renewed(ctx, conn, t.heartbeat)
		took = time.Since(start)
		return err
	})
	found := len(rows)
	t.mu.Lock()
	rows = slices.DeleteFunc(rows, func(row store.Ref) bool {
		r := t.requests[keyOf(row.ID)]
		return r != nil && r.row.ID == row.ID
	})
	t.mu.Unlock()
	cost := time.Duration(found-len(rows)) * sweepCost // orphans that are left must not put off the next search
	for orphans := range slices.Chunk(rows, 4*batchSize) {
		if err != nil {
			break // a later beat tries again
		}
		err = do(context.Background(), patience, t.detect, func(ctx context.Context, conn *sql.Conn, d store.Dialect) (err error) {
			_, _, err = d.Release(ctx, conn, t.heartbeat, store.Release{Rows: orphans, Orphans: true})
			return err
		})
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	// The pause at most doubles, so that one slow call does not pass for a large table.
	p := &t.pulse
	p.sweepPause = max(sweepPause, min(sweepShare*(took-trip), 2*p.sweepPause, time.Minute))
	p.sweepAt = time.Now().Add(max(p.sweepPause, min(cost, time.Minute)))
}
