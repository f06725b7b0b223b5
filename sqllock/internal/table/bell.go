package table

import (
	"context"
	"time"

	"github.com/locks/locks/internal/sqlconn"
	"github.com/locks/locks/internal/store"
)

const (
	// bellLife is how long a request keeps the connection while its queue stands still.
	bellLife = time.Second
	// bellGrace is how long a call that is no longer wanted may go on before its connection is closed.
	bellGrace = 100 * time.Millisecond
)

// bell is a connection that the pool lends to one request of a name that goes
// round. The request blocks there until the one ahead is released, and its own
// release is sent there, which wakes the next. A bell decides nothing.
type bell struct {
	cancel  context.CancelFunc
	release chan *release // takes the request's release, or nil if that goes another way

	// The rest is tend's.
	taken bool // release has given op
	op    *release
}

// ring has a bell wait for a request, if one is to be had. The caller has t.mu.
func (t *Table) ring(r *request) bool {
	d := *t.dialect.Load()
	ringer, ok := d.(store.Bell)
	if !ok || ringer.Chain() == 0 || len(t.turns.now) > 1 || t.ringing.Swap(true) {
		return false
	}
	ctx, cancel := context.WithCancel(context.Background())
	b := &bell{cancel: cancel, release: make(chan *release, 1)}
	r.bell = b
	go t.tend(ctx, r, r.row.Position, b, d, ringer)
	return true
}

// drop gives the bell up. b may be nil.
func (b *bell) drop() {
	if b != nil {
		b.release <- nil
		time.AfterFunc(bellGrace, b.cancel)
	}
}

// tend is the life of a bell. Whoever takes it from its request sends on release.
func (t *Table) tend(ctx context.Context, r *request, position int64, b *bell, d store.Dialect, ringer store.Bell) {
	defer b.cancel()
	soon, cancel := context.WithTimeout(ctx, headPause) // the line is not looked at meanwhile
	conn, err := t.pool.Spare(soon)
	cancel()
	if err == nil {
		var over bool
		if over, err = t.await(ctx, conn, r, position, b, d, ringer); over {
			b.next(bellLife)
		}
	}
	t.mu.Lock()
	if r.bell == b {
		r.bell, b.taken = nil, true
		if l := t.lines[r.row.Name]; l != nil {
			t.lookAfter(l, t.pause(l))
		}
	}
	t.mu.Unlock()
	if !b.taken {
		b.op = <-b.release
	}

	var ops []*release
	if b.op != nil {
		ops = append(ops, b.op)
		defer close(b.op.done)
	}
	defer t.ringing.Store(false) // once the connection is back
	if conn != nil {
		defer conn.Put()
	}
	if err == nil {
		t.sendReleasesBy(ops, position, func(_ context.Context, fn step) error {
			ctx, cancel := context.WithTimeout(context.Background(), patience)
			defer cancel()
			err = conn.Run(ctx, d, func() error { return fn(ctx, conn.SQL, d) })
			return err
		})
	} else if b.op != nil {
		b.op.err = sqlconn.ErrNoConnection
	}
	if conn != nil && err != nil {
		conn.Break() // it may still have the bell
	}
}

// next waits up to d for the request's release.
func (b *bell) next(d time.Duration) {
	if b.taken {
		return
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case b.op = <-b.release:
		b.taken = true
	case <-timer.C:
	}
}

// await looks at a request until its wait is over, or its queue stands still.
func (t *Table) await(ctx context.Context, conn *sqlconn.Conn, r *request, position int64, b *bell, d store.Dialect, ringer store.Bell) (over bool, err error) {
	for take := true; ; take = false {
		t.mu.Lock()
		row, skip := store.Ref{Name: r.row.Name, Position: position}, 0
		if w := r.wait; w != nil {
			if row.First = w.standing.First; w.standing.Ahead > ringer.Chain() {
				skip = ringer.Chain() - 3 // it first waits until it is near
			}
		}
		t.mu.Unlock()

		var (
			a    store.Answer
			rang bool
		)
		within, cancel := context.WithTimeout(ctx, patience)
		err := conn.Run(within, d, func() (err error) {
			a, rang, err = ringer.Await(within, conn.SQL, t.heartbeat, row, skip, take)
			return err
		})
		cancel()
		if err != nil {
			return false, err
		}

		t.mu.Lock()
		l, pause := t.lines[row.Name], time.Duration(0)
		over := t.observe(r, position, a, nil)
		still := !over && (a.Left < 0 || time.Since(l.moved) > bellLife)
		if l != nil && len(l.waiters) > 0 {
			if pause = t.pause(l); over {
				t.lookAfter(l, pause)
			}
		}
		t.mu.Unlock()
		if !over && !rang && !still {
			b.next(pause)
		}
		if over || still || b.taken {
			return over, nil
		}
	}
}
