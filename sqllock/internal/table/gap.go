package table

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"
	"time"

	"github.com/locks/locks/dialect"
	"github.com/locks/locks/internal/store"
)

// On InnoDB an insert waits for a transaction that has locked the gap in which
// its name falls, for a second at least, and nothing tells beforehand. So when
// an enqueue stalls, the names around it take turns on one connection, and
// leave the other to the rest.

const gapLinger = 3 * time.Second

// gap is a range of names whose inserts may block.
type gap struct {
	from, to string
	turn     chan struct{} // has a value while an enqueue is in the gap
	until    time.Time
	met      bool // the latest turn met a lock
}

type gapWatch struct {
	locked *gap
	usual  atomic.Int64 // the time.Duration of the last enqueue that succeeded
}

// stallAfter is how long an enqueue may take before its gap is looked up.
func (w *gapWatch) stallAfter() time.Duration {
	return 50*time.Millisecond + 2*time.Duration(w.usual.Load())
}

// overtakeAfter lets that look-up have the second connection before another batch can block it.
func (w *gapWatch) overtakeAfter() time.Duration { return 2 * w.stallAfter() }

func (w *gapWatch) around(name string) *gap {
	if g := w.locked; g != nil && g.from <= name && name <= g.to && time.Now().Before(g.until) {
		return g
	}
	return nil
}

// enterGap waits for a turn, for conflictLimit at most. That is an error only if
// a lock is known to be in the name's way: the server may just be slow.
func (t *Table) enterGap(ctx context.Context, g *gap, name string) (entered bool, err error) {
	select {
	case g.turn <- struct{}{}:
		return true, nil
	case <-ctx.Done():
		return false, ctx.Err()
	case <-time.After(conflictLimit):
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if g.met && t.gap.around(name) == g {
		return false, errLocked
	}
	return false, nil
}

// leaveGap ends a turn. The gap lasts for as long as its names go on meeting a lock.
func (t *Table) leaveGap(g *gap, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if g.met = metLock(err); g.met {
		g.until = time.Now().Add(gapLinger)
	}
	<-g.turn
}

// watchForGap marks the gap around an enqueue that stalls, unless over has told
// by then that no lock was in its way.
func (t *Table) watchForGap(asked []store.Request, past *gap) (over func(error)) {
	var (
		start   = time.Now()
		mine    *gap
		ended   bool
		cleared atomic.Bool
		timer   *time.Timer
	)
	mark := func(ctx context.Context, conn *sql.Conn, d store.Dialect) (err error) {
		if cleared.Load() { // this may be the enqueue's own connection, which a beat needs next
			return nil
		}
		g := &gap{turn: make(chan struct{}, 1), until: time.Now().Add(gapLinger)}
		g.from, g.to, err = d.Neighbours(ctx, conn, asked[0].Name, asked[len(asked)-1].Name)
		t.mu.Lock()
		defer t.mu.Unlock()
		switch {
		case err != nil || cleared.Load():
		case past != nil: // a batch may have marked far more than is locked
			past.from, past.to = g.from, g.to
		default:
			if t.gap.locked, g.met = g, ended; !ended {
				mine = g
				g.turn <- struct{}{}
			}
		}
		return err
	}
	if t.gap.usual.Load() > 0 {
		timer = time.AfterFunc(t.gap.stallAfter(), func() { _ = t.do(context.Background(), mark) }) // the next stall tries again
	}
	return func(err error) {
		if timer != nil {
			timer.Stop()
		}
		t.mu.Lock()
		if ended = true; err == nil {
			t.gap.usual.Store(int64(time.Since(start)))
		}
		cleared.Store(!metLock(err))
		g := mine
		if g != nil && cleared.Load() { // it was only slow
			g.until = time.Now()
		}
		t.mu.Unlock()
		if g != nil {
			t.leaveGap(g, err)
		}
	}
}

func metLock(err error) bool { return err != nil && errors.Is(dialect.Explain(err), store.ErrConflict) }
