package table

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	"github.com/locks/locks/internal/store"
)

const (
	// headPause is the longest between the looks of a waiter that is next, and
	// behindPause what each row further ahead adds to that.
	headPause   = 30 * time.Millisecond
	behindPause = 5 * time.Millisecond
	// lookCost is the process's budget: its looks at queues that stand still are
	// this far apart, on average.
	lookCost = 1800 * time.Microsecond
	// troublePause follows a failure, or a guard that cannot be ended.
	troublePause = 250 * time.Millisecond
	maxSpan      = 1000 // no permit holds with more rows ahead
)

// line is the process's waiters for one name, in order. Only the front is looked
// at, since nobody holds behind a request of the same mode that does not.
type line struct {
	name     string
	waiters  []*request
	span     int // how many to look at; it doubles while they all turn out to hold
	timer    *time.Timer
	due      bool          // a look is on its way
	expiring bool          // so is an expiry
	moved    time.Time     // when the queue was last seen to move
	turn     time.Duration // how long each row ahead has taken
}

// join starts to wait for a request's turn. The caller has t.mu.
func (t *Table) join(r *request) {
	w := r.wait
	if w.state == store.Eager {
		r.row.First = w.standing.First
	}
	t.waiters[r] = struct{}{}
	t.beatBy(r.sent.Add(brief(w.Lease) / 3))

	l, recent := t.lines[w.Name], t.turns.of(w.Name)
	if l == nil {
		l = &line{name: w.Name, span: 1, moved: time.Now(), turn: time.Millisecond}
		if recent != nil {
			l.turn = recent.length
		}
		t.lines[w.Name] = l
	}
	i := len(l.waiters)
	for i > 0 && l.waiters[i-1].row.Position > r.row.Position {
		i--
	}
	l.waiters = slices.Insert(l.waiters, i, r)
	follows := recent != nil && recent.position == w.standing.First && w.standing.Ahead == 1
	switch {
	case i > 0:
	case w.standing.Left < 0, follows && recent.released: // the release crossed the enqueue
		t.lookAfter(l, 0)
	case follows || w.state != store.Eager || !t.ring(r):
		t.lookAfter(l, t.pause(l))
	}
}

// leave ends a request's wait. The caller has t.mu.
func (t *Table) leave(r *request) {
	if _, waits := t.waiters[r]; waits {
		delete(t.waiters, r)
		if l := t.unline(r); l != nil {
			t.lookAfter(l, t.pause(l))
		}
	}
}

// unline takes a request out of its line, and returns that if it has a new front.
func (t *Table) unline(r *request) *line {
	l := t.lines[r.row.Name]
	if l == nil {
		return nil
	}
	switch i := slices.Index(l.waiters, r); {
	case i < 0:
	case i > 0:
		l.waiters = slices.Delete(l.waiters, i, i+1)
	case len(l.waiters) > 1:
		l.waiters[0], l.waiters = nil, l.waiters[1:]
		return l
	default:
		delete(t.lines, l.name)
		if l.waiters = nil; l.timer != nil {
			l.timer.Stop()
		}
	}
	return nil
}

// pause is the time until a line's next look: half of the wait that it expects,
// or a share of the time for which it has stood still.
func (t *Table) pause(l *line) time.Duration {
	w, lines := l.waiters[0].wait, time.Duration(len(t.lines))
	if w.failure != nil || w.guard == store.Denied {
		return troublePause
	}
	ahead := time.Duration(max(w.standing.Ahead-max(w.Limit-1, 0), 1))
	still := time.Since(l.moved)
	pause := min(max(ahead*l.turn/2, still/4+still*lines/1000), max(headPause+(ahead-1)*behindPause, lines*lookCost))
	if pause > headPause/2 { // on a grid, so that looks travel together
		pause = time.Until(time.Now().Add(pause).Truncate(min(pause/2, 128*time.Millisecond).Truncate(8*time.Millisecond) + 8*time.Millisecond))
	}
	return pause
}

// lookAfter sets the time of a line's next look. The caller has t.mu.
func (t *Table) lookAfter(l *line, pause time.Duration) {
	switch {
	case l.due || len(l.waiters) == 0 || l.waiters[0].bell != nil:
	case pause <= 0:
		l.due = true
		t.releases.Start(context.Background(), l.name, &release{look: l})
	case l.timer == nil:
		l.timer = time.AfterFunc(pause, func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			t.lookAfter(l, 0)
		})
	default:
		l.timer.Reset(pause)
	}
}

// front returns the waiters of a line that may hold. The caller has t.mu.
func (l *line) front() []*request {
	front := slices.Clone(l.waiters[:min(l.span, len(l.waiters))])
	if len(front) > 0 && front[0].wait.Limit > 0 { // each permit counts by its own limit
		limit := front[0].wait.Limit
		for _, r := range l.waiters[len(front):min(maxSpan, len(l.waiters))] {
			if r.wait.Limit > limit {
				front, limit = append(front, r), r.wait.Limit
			}
		}
	}
	return front
}

// lookOf is what a look needs of a waiter. The caller has t.mu.
func lookOf(r *request) store.Ref {
	row := store.Ref{Name: r.row.Name, Position: r.row.Position}
	// One row does not keep a permit waiting, and after a gap in its lease a row may be gone.
	if w := r.wait; w.Limit == 0 && w.guard == "" && age(r.sent) < brief(w.Lease) {
		row.First = w.standing.First
	}
	return row
}

// succeed spares a line its look if the enqueue of its front found just one row
// ahead, which this process has deleted since. The caller has t.mu.
func (t *Table) succeed(l *line) bool {
	recent := t.turns.of(l.name)
	if recent == nil || !recent.deleted || len(l.waiters) != 1 {
		return false
	}
	r := l.waiters[0]
	if a := r.wait.standing; r.wait.state != store.Eager || a.First != recent.position || a.Last != recent.position {
		return false
	}
	return t.observe(r, r.row.Position, store.Answer{Outcome: store.Holds, Token: r.row.Token}, nil)
}

// observe records what a look found of a row, and reports whether its wait is
// over. The caller has t.mu.
func (t *Table) observe(r *request, position int64, a store.Answer, err error) (over bool) {
	w, l := r.wait, t.lines[r.row.Name]
	if w == nil || w.standing.Outcome != store.Waits || r.row.Position != position {
		return true
	}
	if errors.Is(err, store.ErrConflict) {
		return false
	}
	if err != nil || w.failure != nil {
		w.Wake()
	}
	if w.failure = err; err != nil || a.Outcome == "" {
		return false
	}
	if gone := w.standing.Ahead - a.Ahead; gone > 0 || a.First != w.standing.First {
		l.turn = (l.turn + time.Since(l.moved)/time.Duration(max(gone, 1))) / 2
		l.moved, w.guard = time.Now(), ""
	}
	if w.standing = a; a.Outcome == store.Waits {
		return false
	}
	if r.row.Token, w.turn = a.Token, l.turn; a.Outcome != store.Holds {
		r.row.Position = 0
	}
	t.unline(r)
	w.Wake()
	return true
}

// looked records the answers for the front of a line, and sets its next look.
// It reports whether a dead row is in the way. The caller has t.mu.
func (t *Table) looked(l *line, front []*request, rows []store.Ref, answers []store.Answer, err error) (dead bool) {
	served, stalled := 0, time.Since(l.moved) > time.Second
	for i, r := range front {
		a := answers[i]
		exclusive := r.wait != nil && !r.wait.Shared && r.wait.Limit == 0 && a.Outcome == store.Holds
		if t.observe(r, rows[i].Position, a, err) && !exclusive {
			served++
		}
		dead = dead || a.Outcome == store.Waits && a.Left < 0
	}
	switch {
	case len(l.waiters) == 0:
	case served == len(front):
		l.span = min(2*l.span, maxSpan)
		t.lookAfter(l, 0)
	default:
		l.span = 1
		t.lookAfter(l, t.pause(l))
	}
	if stalled && time.Since(l.moved) < time.Second {
		t.hurry()
	}
	return dead
}

// hurry looks at a few more lines ahead of their time, since many names are often freed together.
func (t *Table) hurry() {
	left := 4
	for _, l := range t.lines {
		if left--; left < 0 {
			return
		}
		t.lookAfter(l, 0)
	}
}

// expire deletes the dead rows that keep some lines waiting.
func (t *Table) expire(names []string) {
	var e store.Expiry
	err := t.do(context.Background(), func(ctx context.Context, conn *sql.Conn, d store.Dialect) (err error) {
		e, err = d.Expire(ctx, conn, names, 0)
		return err
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, name := range names {
		l := t.lines[name]
		if l == nil {
			continue
		}
		guard := e.Guarded[name]
		l.expiring = false
		if err != nil {
			t.observe(l.waiters[0], l.waiters[0].row.Position, store.Answer{}, err)
		} else if guard == "" || guard == store.Ended {
			t.lookAfter(l, 0)
		}
		for _, r := range l.waiters {
			if w := r.wait; err == nil && w.guard != guard {
				w.guard = guard
				w.Wake()
			}
		}
	}
}
